"""Reading shape, colour and direction from the pixels of the demo's task, on any plain or evenly shaded backdrop."""

import re

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.data.shapes import COLOURS, DIRECTIONS, SHAPES, is_inside

CAPTION = re.compile(rf"a ({'|'.join(COLOURS)}) (\w+) moving ({'|'.join(DIRECTIONS)})")
SCORES = ("shapes/colour", "shapes/shape", "shapes/direction")
# Of each shape at radius 1: its area, and how far its centroid lies below its centre.
AREAS = {"circle": np.pi, "square": 1.8**2, "triangle": 2.0}
DROPS = {"circle": 0.0, "square": 0.0, "triangle": 1 / 3}
LEAST_TRAVEL = 0.1  # of the frame: a third of the slowest real clip's
BACKDROP_SHARE = 0.7  # a shape covers at most 0.13

Array = NDArray[np.float64]


def caption_scores(videos: Tensor, captions: list[str]) -> dict[str, Tensor]:
    """For each video, 1 where it is as captioned and 0 where not; NaN for other captions."""
    result = torch.full((len(SCORES), len(videos)), torch.nan)
    for row, caption in enumerate(captions):
        if wanted := CAPTION.fullmatch(caption):
            seen = describe(videos[row].permute(1, 2, 3, 0).double().cpu().numpy())
            result[:, row] = torch.tensor([a == b for a, b in zip(seen, wanted.groups(), strict=True)])
            if wanted[2] not in SHAPES:
                result[1, row] = torch.nan
    return dict(zip(SCORES, result, strict=True))


def describe(video: Array) -> tuple[str | None, str | None, str | None]:
    """The colour, shape and direction in [frames, rows, columns, 3]; None for what is not there."""
    if not np.isfinite(video).all():
        return None, None, None
    contrast = np.linalg.norm(video - _backdrop(video), axis=3)
    peaks = contrast.max((1, 2), keepdims=True)
    if peaks.min() < 0.02:
        return None, None, None
    masks = contrast > peaks / 2
    y, x = np.indices(masks.shape[1:])
    areas = masks.sum((1, 2))
    centroids = np.stack([(masks * x).sum((1, 2)) / areas, (masks * y).sum((1, 2)) / areas], 1)

    def overlap(shape: str) -> float:
        """With the shape of the same area at the same place, as intersection over union."""
        radii = np.sqrt(areas / AREAS[shape])[:, None, None]
        across, down = ((axis - centroids[:, n, None, None]) / radii for n, axis in enumerate((x, y)))
        ideal = is_inside(shape, across, down + DROPS[shape])
        return float(np.mean((ideal & masks).sum((1, 2)) / (ideal | masks).sum((1, 2))))

    ink = video[masks].mean(0)
    colour = max(COLOURS, key=lambda name: ink @ COLOURS[name] / np.linalg.norm(COLOURS[name]))
    time = np.linspace(-0.5, 0.5, len(video))
    travel = time @ centroids / (time @ time) / masks.shape[:0:-1]
    direction = max(DIRECTIONS, key=lambda name: travel @ DIRECTIONS[name])
    return colour, max(SHAPES, key=overlap), direction if travel @ DIRECTIONS[direction] > LEAST_TRAVEL else None


def _backdrop(video: Array) -> Array:
    """A plane in each colour, fitted to the pixels that are nearest to it."""
    y, x = np.indices(video.shape[1:3])
    basis = np.stack([np.ones_like(x), x, y], 2)
    still = np.median(video, 0)
    plane = np.median(still, (0, 1))
    for _ in range(4):
        misses = np.linalg.norm(still - plane, axis=2)
        near = misses <= np.quantile(misses, BACKDROP_SHARE)
        plane = basis @ np.linalg.lstsq(basis[near], still[near], rcond=None)[0]
    return plane
