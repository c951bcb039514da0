import itertools

import pytest
import torch

from models.generators.block_matching import REACH, SHIFTS, SIDE, moved, shift_costs
from models.generators.frame_editor import FrameEditor
from models.rollout import Noise, Session
from models.schedule import Schedule
from tests.helpers import CPU

SCHEDULE = Schedule(levels=(1.0,), chunk_frames=1, window=5, sink=1)


def sprite_at(row, column, columns=64):
    frame = torch.full((1, 3, 64, columns), -0.5)
    frame[0, :, row : row + 9, column : column + 9] = torch.rand(3, 9, 9, generator=torch.Generator().manual_seed(0))
    return frame


@pytest.mark.parametrize("patch", [(4, 4), (4, 5)])
@pytest.mark.parametrize("velocity", [(0, 0), (3, -4), (-1, 2)])
def test_the_cheapest_shifts_carry_an_object_on_exactly(patch, velocity):
    before, last, wanted = (sprite_at(25 + n * velocity[0], 30 + n * velocity[1], 16 * patch[1]) for n in range(3))
    weights = torch.nn.functional.one_hot(shift_costs(last, before, patch).argmin(3), SHIFTS).float()
    assert torch.allclose(moved(last, weights), wanted, atol=1e-5)


def test_moving_is_a_sum_of_shifted_frames():
    torch.manual_seed(0)
    frames, weights = torch.randn(2, 3, 12, 15).double(), torch.randn(2, 3, 3, SHIFTS).double().softmax(3)
    ground = frames[:, :, ::4, ::5].flatten(2).median(2).values[..., None, None]
    wanted = torch.zeros(2, 3, 12 + 2 * REACH, 15 + 2 * REACH).double()
    for shift, (down, across) in enumerate(itertools.product(reversed(range(SIDE)), repeat=2)):
        shares = weights[:, None, :, :, shift].repeat_interleave(4, 2).repeat_interleave(5, 3)
        wanted[:, :, down : down + 12, across : across + 15] += shares * (frames - ground)
    assert torch.allclose(moved(frames, weights), ground + wanted[:, :, REACH:-REACH, REACH:-REACH])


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
