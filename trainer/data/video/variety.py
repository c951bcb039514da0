"""Whether recordings must be predicted or can be recalled, judged from the opening frames of some."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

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
LEAST_STILL, LEAST_NOVELTY = 0.6, 0.4


def are_novel(recordings: Sequence[CaptionedFile], frames: int) -> bool:
    """Whether a fixed camera shows something new in each, over at least that many `frames`."""
    if len(recordings) < FEWEST_RECORDINGS:
        return False
    openings = list(_openings(recordings, Video(frames=frames, height=SIDE, width=SIDE)))
    whole = [one for one in openings if one is not None]
    if len(whole) < max(FEWEST_READ, 0.75 * len(openings)):
        return False
    return still_share(whole) >= LEAST_STILL and novelty(whole) >= LEAST_NOVELTY


def _openings(recordings: Sequence[CaptionedFile], video: Video) -> Iterator[Frames | None]:
    """None stands for one that is too short, or cannot be read."""
    by_file = defaultdict(list)
    for one in recordings:
        by_file[one.path].append(one.segment or Segment(0, None))
    files = sorted(by_file)[:: math.ceil(len(by_file) / SAMPLE)]
    for file in files:
        found: list[Frames | None] = [None]
        with suppress(UnusableError):
            rate, _ = measured_rate(Path(file), video, None)
            spans = sorted(_in_frames(segment, rate) for segment in by_file[file])[: SAMPLE // len(files)]
            spans = [span for span in spans if span[0] <= MOST_DECODED / len(files)]
            firsts = [first for first, count in spans if count >= video.frames]
            cuts = [Cut(0, list(range(first, first + video.frames))) for first in firsts]
            found = [*read_cuts(Path(file), cuts, video), *(None for _ in spans[len(cuts) :])]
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
