import itertools

import pytest
import torch
import torch.nn.functional as F

from models.generators.layers import COUNT, REACH, STEPS, separated

GROUND = -0.9


def sprite(seed):
    """Strokes of one colour, as a difference from the ground."""
    random = torch.Generator().manual_seed(seed)
    return (torch.rand(12, 12, generator=random) < 0.4) * (0.5 + 0.4 * torch.rand(3, 1, 1, generator=random))


def placed(picture, row, column, columns=64):
    return F.pad(picture, (column, columns - 12 - column, row, 64 - 12 - row))


def video(starts, velocities, frames, columns=64):
    """[frames, objects, colours, rows, columns]."""
    places = torch.tensor(starts) + torch.arange(frames)[:, None, None] * torch.tensor(velocities)
    return torch.stack(
        [torch.stack([placed(sprite(n), *one, columns) for n, one in enumerate(row)]) for row in places.tolist()]
    )


def frames_of(objects):
    return list((GROUND + objects.sum(1))[:, None])


def matched(layers, objects):
    """For each object, the index of the sprite that is nearest to it."""
    return torch.cdist(objects.flatten(1), layers.sprites[0].flatten(1)).argmin(1)


@pytest.mark.parametrize("columns", [64, 80])
@pytest.mark.parametrize(
    ("starts", "velocities"),
    [
        ([(24, 24), (27, 21)], [(1, -2), (-2, 2)]),  # they begin on top of each other
        ([(10, 5), (12, 45)], [(2, 3), (2, -3)]),  # they cross after the sprites were cut
        ([(2, 2), (30, 30)], [(1, 1), (1, 1)]),  # they move alike
        ([(2, 2), (50, 2), (25, 48)], [(0, 1), (-4, 1), (2, -4)]),
    ],
)
def test_objects_are_cut_out_whole_and_followed_through_each_other(starts, velocities, columns):
    objects = video(starts, velocities, 12, columns)
    frames = frames_of(objects)
    layers = separated(frames[:5])
    own = matched(layers, objects[0])
    errors = (layers.sprites[0, own] - objects[0]).square().sum((1, 2, 3)) / objects[0].square().sum((1, 2, 3))
    assert errors.max() < 0.05
    assert layers.sprites[0].flatten(1).any(1).sum() == len(starts)
    for place in range(5, 12):
        layers = layers.followed(frames[place])
        assert layers.offsets[0, own].tolist() == (place * torch.tensor(velocities)).tolist()


def test_still_objects_leave_the_sprites_to_a_faint_one_that_moves():
    objects = video([(2, 2), (2, 26), (2, 50), (50, 50), (30, 5)], [*[(0, 0)] * 4, (1, 3)], 5)
    objects[:, 4] *= 0.9
    layers = separated(frames_of(objects))
    assert torch.allclose(layers.sprites.sum(1)[0], objects[0, 4], atol=1e-5)


def test_a_patterned_ground_is_no_sprite_and_an_object_on_it_is_followed():
    ground = 0.8 * torch.rand(1, 64, 64, generator=torch.Generator().manual_seed(0)).expand(3, -1, -1) - 1
    ground = ground + 0.6 * (torch.arange(64) % 4 == 1)
    objects = video([(30, 5)], [(1, 3)], 5)[:, 0]
    layers = separated(list(torch.where(objects > 0, objects, ground)[:, None]))
    is_used = layers.sprites[0].flatten(1).any(1)
    assert layers.offsets[0, is_used].tolist() == [[4, 12]]


def test_one_frame_parts_the_objects_that_lie_apart():
    objects = video([(2, 2), (40, 30)], [(0, 0), (0, 0)], 1)
    layers = separated(frames_of(objects))
    assert torch.allclose(layers.sprites[0, matched(layers, objects[0])], objects[0], atol=1e-6)


def test_a_centre_is_the_mean_place_of_a_sprite_in_the_newest_frame():
    objects = video([(8, 50)], [(3, -2)], 4, 80)
    masses = objects[-1, 0].mean(0)
    wanted = (masses.nonzero() + 0.5).mean(0) / torch.tensor([32, 40]) - 1
    assert torch.allclose(separated(frames_of(objects)).centres()[0, 0], wanted, atol=1e-5)


def test_a_step_is_a_sum_of_shifted_sprites_and_nothing_wraps_around():
    objects = video([(44, 6)], [(2, -1)], 5)
    weights = torch.randn(1, COUNT, 2, STEPS, generator=torch.Generator().manual_seed(0)).softmax(3)
    wanted = torch.full((3, 64, 64), GROUND)
    for down, across in itertools.product(range(STEPS), repeat=2):
        moved = placed(sprite(0), 52 + down - REACH, 2 + across - REACH)
        wanted += weights[0, 0, 0, down] * weights[0, 0, 1, across] * moved
    assert torch.allclose(separated(frames_of(objects)).stepped(weights)[0], wanted, atol=1e-5)
