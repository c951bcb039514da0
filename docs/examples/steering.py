"""What the examples with controls share."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import reelmatch

from trainer.bank.pictures import filmstrip, write_sheet
from trainer.data import islands


def played(run: str, controls: Sequence[np.ndarray], starts: Sequence[np.ndarray] = ()) -> np.ndarray:
    """A video for each table of controls, from its start or from noise, with a frame after the last row."""
    model, frames = reelmatch.load(run, "last"), len(controls[0]) + 1
    (text,) = model.embed(model.captions[:1])
    openings = [model.opening(start, None, frames) for start in starts] or [None] * len(controls)
    conditions = [
        replace(model.condition(text, opening, {}, frames), tracks=model.steering(rows)[0])
        for rows, opening in zip(controls, openings, strict=True)
    ]
    return np.concatenate([np.stack(parts) for parts in model.videos(conditions, range(len(controls)), frames)], 1)


def best_shift(videos: np.ndarray, shifts: Sequence[tuple[int, int]], seen: np.ndarray) -> np.ndarray:
    """For each change of frame, which move of the view, across and down, best explains the pixels that are `seen`."""
    grey = videos.astype(np.float32).mean(-1)
    rows, columns = np.nonzero(seen)
    after = grey[:, 1:, rows, columns]
    errors = [np.abs(grey[:, :-1, rows + down, columns + across] - after).mean(-1) for across, down in shifts]
    return np.array(shifts)[np.argmin(errors, 0)]


def around_the_craft(side: int) -> np.ndarray:
    """The pixels of the islands that every move keeps in view."""
    step, seen = side // islands.STEPS, np.zeros((side, side), bool)
    seen[step:-step:2, step:-step:2] = True
    seen[side // 4 : -side // 4, side // 4 : -side // 4] = False
    return seen


def flown(videos: np.ndarray) -> np.ndarray:
    """For each change of frame, the steps across and down the islands."""
    step = videos.shape[2] // islands.STEPS
    shifts = list(itertools.product((-step, 0, step), repeat=2))
    return best_shift(videos, shifts, around_the_craft(videos.shape[2])) // step


def share(hits: np.ndarray, counted: np.ndarray | None = None) -> str:
    """With its standard error over the videos, which are the first axis."""
    hits = hits.reshape(len(hits), -1)
    counted = np.ones_like(hits) if counted is None else counted.reshape(hits.shape)
    found, counts = (hits * counted).sum(1), counted.sum(1)
    mean = found.sum() / counts.sum()
    return f"{mean:.1%} +- {np.linalg.norm(found - mean * counts) / counts.sum():.1%}"


def draw(videos: np.ndarray, out: str) -> None:
    """The first videos, unpicked."""
    last = len(videos[0])
    strips = {"frames 1 to 8": (8, 3), f"frames 1 to {last}": (last, 9)}
    write_sheet(
        Path(out), {title: [filmstrip(v[:end], count) for v in videos[:10]] for title, (end, count) in strips.items()}
    )
