"""The demo's task: captioned clips of one moving shape on black, and a check of videos against such captions."""

import itertools
import re

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

COLOURS = {"red": (230, 50, 50), "green": (50, 200, 70), "blue": (60, 110, 240), "yellow": (235, 215, 50)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SHAPES = ("circle", "square", "triangle")
SUPERSAMPLING = 4
CAPTION = re.compile(rf"a ({'|'.join(COLOURS)}) \w+ moving ({'|'.join(DIRECTIONS)})")


def render(index: int, frames: int, height: int, width: int) -> tuple[NDArray[np.uint8], str]:
    """Clip `index` as [frames, rows, columns, 3], and its caption. Size, speed and place are random."""
    kinds = list(itertools.product(SHAPES, COLOURS, DIRECTIONS))
    shape, colour, direction = kinds[index % len(kinds)]
    random = np.random.RandomState(index)
    radius = random.uniform(0.15, 0.2)
    travel = random.uniform(0.3, 0.45) * np.array(DIRECTIONS[direction])
    margin = radius + np.abs(travel) / 2
    centres = random.uniform(margin, 1 - margin) + np.linspace(-0.5, 0.5, frames)[:, None] * travel

    def offsets(pixels: int, centre: NDArray[np.float64]) -> NDArray[np.float64]:
        samples = (np.arange(pixels * SUPERSAMPLING) + 0.5) / (pixels * SUPERSAMPLING)
        return (samples - centre[:, None]) / radius

    x, y = offsets(width, centres[:, 0])[:, None, :], offsets(height, centres[:, 1])[:, :, None]
    if shape == "circle":
        inside = x**2 + y**2 <= 1
    elif shape == "square":
        inside = (np.abs(x) <= 0.9) & (np.abs(y) <= 0.9)
    else:
        inside = (y <= 1) & (2 * np.abs(x) <= y + 1)
    cover = inside.reshape(frames, height, SUPERSAMPLING, width, SUPERSAMPLING).mean((2, 4))[..., None]
    pixels = cover * np.array(COLOURS[colour])
    return pixels.round().astype(np.uint8), f"a {colour} {shape} moving {direction}"


def matches_caption(videos: Tensor, captions: list[str]) -> Tensor:
    """Whether colour and direction are right, from pixels alone, [videos, 2]; NaN for other captions."""
    ink = videos.float().cpu()
    strength = ink.amax(1) ** 2
    strength = strength * (strength > 0.1 * strength.amax((2, 3), keepdim=True))

    palette = torch.nn.functional.normalize(torch.tensor(list(COLOURS.values())).float(), dim=1)
    colours = ((ink * strength[:, None]).sum((2, 3, 4)) @ palette.T).argmax(1)

    mass = strength.sum((2, 3)).clamp_min(1e-8)
    x = strength.sum(2) @ torch.linspace(0, 1, strength.shape[3]) / mass
    y = strength.sum(3) @ torch.linspace(0, 1, strength.shape[2]) / mass
    time = torch.linspace(-0.5, 0.5, strength.shape[1])
    travel = torch.stack((x @ time, y @ time), 1) / time.square().sum()
    distance, directions = (travel @ torch.tensor(list(DIRECTIONS.values())).float().T).max(1)

    result = torch.full((len(videos), 2), torch.nan)
    for row, caption in enumerate(captions):
        if wanted := CAPTION.fullmatch(caption):
            moved = bool(distance[row] > 0.1)  # a third of the slowest real clip
            result[row, 0] = list(COLOURS)[colours[row]] == wanted[1]
            result[row, 1] = moved and list(DIRECTIONS)[directions[row]] == wanted[2]
    return result
