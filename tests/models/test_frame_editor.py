import math

import pytest
import torch

from models.generators.frame_editor import INERTIA, FrameEditor
from models.generators.layers import REACH, STEPS
from models.rollout import Noise, Session
from models.schedule import Schedule
from tests.helpers import CPU

SCHEDULE = Schedule(levels=(1.0,), chunk_frames=1, window=5, sink=1)


def sprite_at(row, column):
    frame = torch.full((1, 3, 64, 64), -0.5)
    frame[0, :, row : row + 9, column : column + 9] = torch.rand(3, 9, 9, generator=torch.Generator().manual_seed(0))
    return frame


def steps_taken(network, videos, frames):
    """[videos, frames, 2], after five frames of a sprite that moves by (1, -1). It must stay what it was."""
    session = Session(network, SCHEDULE, torch.zeros(videos, 1, 1), Noise(range(videos), (3, 1, 64, 64), CPU), 100)
    given = torch.stack([sprite_at(20 + place, 40 - place) for place in range(5)], 2)
    session.observe(given.expand(videos, -1, -1, -1, -1), {})
    corners = [torch.tensor([[24, 36]] * videos)]
    for _ in range(frames):
        made = session.step({}).clean[:, :, 0]
        corners.append(torch.stack([(frame[0] > -0.25).nonzero()[0] for frame in made]))
        assert torch.allclose(made, torch.cat([sprite_at(*corner) for corner in corners[-1]]), atol=1e-4)
    return torch.stack(corners, 1).diff(dim=1)


def test_the_noise_picks_whole_steps_at_the_odds_that_the_network_gives():
    steps = steps_taken(FrameEditor(widths=(4, 4, 4)), 100, 1)[:, 0]
    chance = math.exp(INERTIA) / (math.exp(INERTIA) + STEPS - 1)
    assert (steps == torch.tensor([1, -1])).double().mean() == pytest.approx(chance, abs=0.07)
    assert steps.min() < -REACH / 2
    assert steps.max() > REACH / 2


def test_a_sprite_stays_sharp_however_often_it_is_moved():
    network = FrameEditor(widths=(4, 4, 4))
    with torch.no_grad():
        network.sprite_motion.head.bias.view(2, -1)[:, -1] = 30  # more inertia
    assert steps_taken(network, 1, 25).tolist() == [[[1, -1]] * 25]


def test_branches_carry_on_the_sprites_of_their_session():
    session = Session(
        FrameEditor(widths=(4, 4, 4)), SCHEDULE, torch.zeros(1, 1, 1), Noise([0], (3, 1, 64, 64), CPU), 99
    )
    session.observe(torch.stack([sprite_at(20 + place, 20) for place in range(8)], 2), {})
    branches = session.branched(2)
    for _ in range(3):
        assert torch.allclose(branches.step({}).clean, session.step({}).clean, atol=1e-5)


def rollout(network, given, rows):
    session = Session(network, SCHEDULE, torch.zeros(1, 1, 1), Noise([0], (3, 1, 64, 64), CPU), 100)
    session.observe(given[:, :, None], {"controls": rows[:, :1]})
    return torch.cat([session.step({"controls": row}).clean for row in rows[:, 1:].split(1, 1)], 2)


def test_what_was_erased_comes_back_from_the_first_frame_however_late():
    network, first = FrameEditor(widths=(4, 4, 4), controls=1), sprite_at(20, 20)
    session = Session(network, SCHEDULE, torch.zeros(1, 1, 1), Noise([0], (3, 1, 64, 64), CPU), 100)
    frames = torch.stack([first, *[0 * first] * 20], 2)
    session.observe(frames, {"controls": torch.zeros(1, 21, 1, 1)})
    made = [session.step({"controls": torch.zeros(1, 1, 1, 1)}).clean[:, :, 0] for _ in range(30)]
    assert not torch.allclose(made[0], first, atol=0.1)
    assert torch.allclose(made[-1], first, atol=1e-5)


def test_a_row_acts_on_its_own_frame_and_later_ones_and_the_first_on_none():
    torch.manual_seed(0)
    network, rows = FrameEditor(widths=(4, 4, 4), controls=2), torch.randn(1, 5, 1, 2)
    torch.nn.init.normal_(network.layer_head.weight)
    plain = rollout(network, sprite_at(20, 20), rows)
    for place, changed in [(0, [False] * 4), (3, [False, False, True, True])]:
        other = rollout(network, sprite_at(20, 20), rows.index_add(1, torch.tensor([place]), torch.ones(1, 1, 1, 2)))
        assert (other != plain).flatten(3).any(3).any(1)[0].tolist() == changed
