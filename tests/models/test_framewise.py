import copy
import itertools

import pytest
import torch
from safetensors.torch import load, save

from models.codecs.fitted import ConvCodec
from models.generators.framewise_wan import FramewiseWan
from models.rollout import Session
from models.schedule import Schedule
from tests.films import shot
from tests.small_models import WAN


def test_euler_steps_carry_noise_to_a_known_distribution():
    def exact(noisy, timestep, cache, write=False):
        """The velocity towards a normal with mean 2 and deviation 0.5."""
        sigma = timestep[0] / 1000
        gain = (1 - sigma) * 0.25 / ((1 - sigma) ** 2 * 0.25 + sigma**2)
        return (noisy - 2 - gain * (noisy - (1 - sigma) * 2)) / sigma

    schedule, noise = Schedule((1.0,), None, 200, 1.0, 1), torch.randn(5, 1, 1, 2, 2)
    draws = iter([noise])
    chunk = Session(exact, schedule, torch.zeros(5, 1, 1), lambda: next(draws), 1).step({})
    torch.testing.assert_close(chunk.clean, 2 + 0.5 * noise, rtol=0, atol=0.02)


def test_fresh_noise_between_even_steps_has_its_own_deviation_and_none_is_drawn_for_nothing():
    given = []

    def blank(noisy, timestep, cache):
        given.append(noisy * 1000 / timestep[0])
        return given[-1]

    draws = torch.randn(3, 2, 1, 1, 2, 2)
    schedule = Schedule((1.0,), first_chunk_steps=3, chunk_frames=1, first_chunk_noise=0.5)
    Session(blank, schedule, torch.zeros(2, 1, 1), iter(draws).__next__, 1).step({})
    torch.testing.assert_close(given, [draws[0], 0.5 * draws[1], 0.5 * draws[2]])


@pytest.mark.parametrize(
    ("window", "sink", "seen"), [(None, 0, [5, 6]), (3, 0, [5, 6]), (2, 0, [6]), (4, 1, [0, 5, 6])]
)
def test_the_student_reads_the_frames_before_that_its_window_holds(window, sink, seen):
    student, text = FramewiseWan(**WAN, in_channels=2, out_channels=2, anchored=bool(sink)), torch.randn(1, 3, 16)
    torch.nn.init.normal_(student.proj_out.weight)
    past, noise = torch.randn(1, 2, 7, 4, 4), torch.randn(1, 2, 1, 4, 4)

    def following(changed):
        session = Session(student, Schedule((1.0,), chunk_frames=1, window=window, sink=sink), text, lambda: noise, 8)
        session.observe(past + (torch.arange(7) == changed).view(7, 1, 1), {})
        return session.step({}).clean

    assert [frame for frame in range(7) if not torch.equal(following(frame), following(-1))] == seen


def pans(seeds):
    return [torch.stack([torch.from_numpy(frame[:32, :32]) for frame in shot(seed, 4)]) for seed in seeds]


def test_the_codec_learns_to_return_clips_that_it_never_saw():
    codec, unseen = ConvCodec(8, 24, 150, 8, 0.1, 0.0), torch.stack(pans(range(50, 54))).permute(0, 4, 1, 2, 3) / 255
    list(codec.fit(pans(range(40)), {}))
    latents = codec.encode(unseen)
    assert latents.shape == (4, 8, 4, 4, 4)
    assert 0.5 < latents.std() < 1.5
    flat = unseen.mean((3, 4), keepdim=True)
    assert (codec.decode(latents) - unseen).abs().mean() < 0.6 * (flat - unseen).abs().mean()


@pytest.mark.parametrize("stop", [2, 6])
def test_a_fit_that_is_stopped_and_stored_ends_as_one_that_was_not(stop):
    whole, clips, state = ConvCodec(4, 24, 8, 4, 0.3, 0.1), pans(range(3)), {}
    stopped, resumed = copy.deepcopy(whole), ConvCodec(4, 24, 8, 4, 0.3, 0.1)
    list(whole.fit(clips, {}))
    list(itertools.islice(stopped.fit(clips, state), stop))
    weights, state = (load(save({n: t.contiguous() for n, t in one.items()})) for one in (stopped.state_dict(), state))
    resumed.load_state_dict(weights)
    assert len(list(resumed.fit(clips, state))) == 8 - stop
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=1e-6)
