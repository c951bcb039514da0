"""The demo's task: captioned clips of one moving shape."""

import itertools

import numpy as np
from numpy.typing import NDArray

COLOURS = {"red": (230, 50, 50), "green": (50, 200, 70), "blue": (60, 110, 240), "yellow": (235, 215, 50)}
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SHAPES = ("circle", "square", "triangle")
SUPERSAMPLING = 4


def is_inside(shape: str, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For offsets from the shape's centre, in radii."""
    if shape == "circle":
        return x**2 + y**2 <= 1
    if shape == "square":
        return (np.abs(x) <= 0.9) & (np.abs(y) <= 0.9)
    return (y <= 1) & (2 * np.abs(x) <= y + 1)


def render(
    index: int, frames: int, height: int, width: int, backdrop: NDArray[np.uint8] | int = 0, bounce: bool = False
) -> tuple[NDArray[np.uint8], str]:
    """Clip `index` as [frames, rows, columns, 3], and its caption. Size, speed and place are random."""
    kinds = list(itertools.product(SHAPES, COLOURS, DIRECTIONS))
    shape, colour, direction = kinds[index % len(kinds)]
    random = np.random.RandomState(index)
    radius = random.uniform(0.15, 0.2)
    travel = random.uniform(0.3, 0.45) * np.array(DIRECTIONS[direction])
    margin = radius + np.abs(travel) / 2
    centres = random.uniform(margin, 1 - margin) + np.linspace(-0.5, 0.5, frames)[:, None] * travel
    caption = f"a {colour} {shape} moving {direction}"
    if bounce:  # from any moment of the way there and back, so that clips stand for any window of a long video
        room, axis = 1 - 2 * radius, int(direction in ("up", "down"))
        covered = random.uniform(0, 2 * room) + np.linspace(0, np.abs(travel).max(), frames)
        centres[:, axis] = radius + np.abs(covered % (2 * room) - room)
        caption = f"a {colour} {shape} bouncing {('left and right', 'up and down')[axis]}"

    def offsets(pixels: int, centre: NDArray[np.float64]) -> NDArray[np.float64]:
        samples = (np.arange(pixels * SUPERSAMPLING) + 0.5) / (pixels * SUPERSAMPLING)
        return (samples - centre[:, None]) / radius

    inside = is_inside(shape, offsets(width, centres[:, 0])[:, None, :], offsets(height, centres[:, 1])[:, :, None])
    cover = inside.reshape(frames, height, SUPERSAMPLING, width, SUPERSAMPLING).mean((2, 4))[..., None]
    pixels = cover * np.array(COLOURS[colour]) + (1 - cover) * backdrop
    return pixels.round().astype(np.uint8), caption
