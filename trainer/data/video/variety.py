"""Whether recordings must be predicted or can be recalled, judged from the opening frames of some."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from trainer.config.schema import Video
from trainer.data.listing.account import CaptionedFile
from trainer.data.listing.segments import Segment
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import measured_rate, read_cuts
from trainer.data.video.timeline import Cut

FEWEST_RECORDINGS = 20  # fewer are too few to learn a rule from
SAMPLE, FEWEST_READ = 64, 8  # recordings
MOST_DECODED = 10_000  # frames, where many recordings share a file
SIDE = 32
UNCHANGED = 0.03  # of full brightness; compression moves a pixel by less
LEAST_STILL, LEAST_NOVELTY, LEAST_TOLD = 0.6, 0.4, 0.6


class Variety(NamedTuple):
    is_predictable: bool = False  # a fixed camera shows something new in each recording, or something steered
    is_described: bool = False  # and no controls, but the captions, tell what


class Opening(NamedTuple):
    frames: Frames
    caption: str


def variety_of(recordings: Sequence[CaptionedFile], frames: int, is_steered: bool) -> Variety:
    """Those with fewer than that many `frames` cannot be predicted."""
    if len(recordings) < FEWEST_RECORDINGS:
        return Variety()
    openings = list(_openings(recordings, Video(frames=frames, height=SIDE, width=SIDE)))
    whole = [one for one in openings if one is not None]
    if len(whole) < max(FEWEST_READ, 0.75 * len(openings)):
        return Variety()
    clips = [one.frames for one in whole]
    still = still_share(clips)
    if still < LEAST_STILL:
        return Variety()
    if is_steered:  # where nothing moves, the camera may only be waiting for the player
        return Variety(is_predictable=still < 1 or novelty(clips) >= LEAST_NOVELTY)
    if novelty(clips) < LEAST_NOVELTY:
        return Variety()
    return Variety(True, told_share([one.caption for one in whole], traits(clips)) >= LEAST_TOLD)


def _openings(recordings: Sequence[CaptionedFile], video: Video) -> Iterator[Opening | None]:
    """None stands for one that is too short, or cannot be read."""
    by_file = defaultdict(list)
    for one in recordings:
        by_file[one.path].append((one.segment or Segment(0, None), one.caption))
    files = sorted(by_file)[:: math.ceil(len(by_file) / SAMPLE)]
    for file in files:
        found: list[Opening | None] = [None]
        with suppress(UnusableError):
            rate, _ = measured_rate(Path(file), video, None)
            spans = sorted((*_in_frames(segment, rate), caption) for segment, caption in by_file[file])
            spans = [span for span in spans[: SAMPLE // len(files)] if span[0] <= MOST_DECODED / len(files)]
            long_enough = [(first, caption) for first, count, caption in spans if count >= video.frames]
            cuts = [Cut(0, list(range(first, first + video.frames))) for first, _ in long_enough]
            read = map(Opening, read_cuts(Path(file), cuts, video), (caption for _, caption in long_enough))
            found = [*read, *(None for _ in spans[len(cuts) :])]
        yield from found


def _in_frames(segment: Segment, rate: float) -> tuple[int, float]:
    """Its first frame, and how many it has."""
    unit = 1 if segment.in_frames else rate
    count = math.inf if segment.end is None else round((segment.end - segment.start) * unit)
    return round(segment.start * unit), count


def still_share(openings: Sequence[Frames]) -> float:
    """In the median recording, the share of the picture that ends as it began."""
    changes = [np.abs(frames[-1] / 255 - frames[0] / 255).max(2) for frames in openings]
    return statistics.median(float((change < UNCHANGED).mean()) for change in changes)


def novelty(openings: Sequence[Frames]) -> float:
    """The squared error that is left when a frame is replaced by the nearest frame of another recording.

    It is a share of the error of the median picture. Near 0, a student can recall all that it will be asked for.
    """
    frames = torch.from_numpy(np.concatenate(openings)).flatten(1) / 255
    frames = frames - frames.median(0).values
    owners = torch.arange(len(openings)).repeat_interleave(torch.tensor([len(one) for one in openings]))
    errors = torch.cdist(frames, frames).square().masked_fill(owners[:, None] == owners, torch.inf)
    return float(errors.amin(1).mean() / frames.square().sum(1).mean().clamp_min(1e-9))


def traits(openings: Sequence[Frames]) -> np.ndarray:
    """For each recording, the colour, the place and the travel of all that differs from the median picture."""
    videos = np.stack(openings) / 255
    weights = np.square(videos - np.median(videos[:, 0], 0)).sum(-1) + 1e-9
    weights /= weights.sum((2, 3), keepdims=True)
    colours = np.einsum("vthw,vthwc->vc", weights, videos) / videos.shape[1]
    places = np.einsum("vthw,ahw->vta", weights, np.indices((SIDE, SIDE)) / SIDE)
    return np.concatenate((colours, places[:, 0], places[:, -1] - places[:, 0]), 1)


def told_share(captions: Sequence[str], traits: np.ndarray) -> float:
    """The largest share of a trait's variance that the captions' words predict, in recordings left out one by one.

    This is ridge regression, whose errors on those have a closed form.
    """
    words = [set(re.findall(r"\w+", caption.casefold())) for caption in captions]
    shared = np.array([[len(one & other) for other in words] for one in words])
    inverse = np.linalg.inv(shared + np.eye(len(words)))
    errors = inverse @ (traits - traits.mean(0)) / np.diag(inverse)[:, None]
    variances = traits.var(0)
    return float(((variances - np.square(errors).mean(0)) / (variances + UNCHANGED**2)).max())
