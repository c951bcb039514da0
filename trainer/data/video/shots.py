"""Finding cuts: changes of the picture that stand out from all the changes around them.

Changes count in units of the picture's own contrast, so dim film and bars make no difference. They are held
against the largest nearby, not the mean, so repeated frames make none either.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.float32]  # [3, rows, columns], small

NEARBY = 0.25  # seconds on each side, which is also the longest flash
UNLIT = 3  # of 255: the mean of a row or a column in a bar
# The least change, and how many times those nearby it must be. docs/data.md has the measurements.
OTHER_SCENE, SAME_SCENE = (0.8, 2.0), (0.15, 2.2)


def lit_part(pictures: Picture) -> tuple[slice, slice, slice]:
    """Without any bars."""
    rows, columns = (np.flatnonzero(pictures.mean(axes) > UNLIT) for axes in ((0, 2), (0, 1)))
    if not (rows.size and columns.size):
        return slice(None), slice(None), slice(None)
    return slice(None), slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def contrast(picture: Picture) -> float:
    """With a floor, or noise on a flat picture would count as much."""
    means = picture.mean((1, 2), keepdims=True)
    return float(np.abs(picture - means).mean() + 0.1 * means.mean() + 2)


def change(before: Picture, after: Picture) -> float:
    part = lit_part(np.maximum(before, after))
    return 2 * float(np.abs(before[part] - after[part]).mean()) / (contrast(before[part]) + contrast(after[part]))


class ShotFinder:
    def __init__(self, seconds_a_frame: float) -> None:
        self.reach = min(max(2, math.ceil(NEARBY / seconds_a_frame)), 60)  # frames
        self.recent = deque[Picture](maxlen=self.reach + 1)
        self.changes: list[float] = []  # into each frame

    def see(self, picture: Picture) -> None:
        self.changes.append(own := change(self.recent[-1], picture) if self.recent else math.nan)
        # A flash is a change that the next one undoes.
        for back in range(1, len(self.recent)) if own >= SAME_SCENE[0] else ():
            onset = self.changes[-1 - back]
            if onset >= SAME_SCENE[0] and change(self.recent[-1 - back], picture) < 0.6 * min(onset, 2 * own):
                self.changes[-1 - back :] = [math.nan] * (back + 1)
                break
        self.recent.append(picture)

    def shots(self) -> list[int]:
        """The first frame of each shot but the first."""
        changes, found = np.array(self.changes), []
        # Plain cuts first, against their calmer side, so that they hide neither each other nor a jump beside them.
        for (least, factor), choose in ((OTHER_SCENE, np.fmin), (SAME_SCENE, np.fmax)):
            padded = np.pad(changes, self.reach, constant_values=math.nan)
            largest = np.fmax.reduce(np.lib.stride_tricks.sliding_window_view(padded, self.reach), 1)
            nearby = choose(largest[: len(changes)], largest[self.reach + 1 :])
            is_cut = (changes >= least) & (changes >= factor * nearby)
            found += np.flatnonzero(is_cut).tolist()
            changes[is_cut] = math.nan
        return sorted(found)
