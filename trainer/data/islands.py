"""The bundled world: a small craft that the arrow keys fly over a round sea of islands."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

CAPTION = "a red craft flies over islands"
KEYS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
EPISODE = 64  # frames
ROUND, STEPS = 20, 16  # frames to fly round the world, and across a view
FINENESS = 4  # samples a pixel, each way
# From the deep to the peaks: the share of the world that lies lower, and a colour.
BANDS = (
    *((0.0, (16, 58, 128)), (0.26, (24, 96, 176)), (0.46, (64, 176, 208)), (0.58, (240, 222, 156))),
    *((0.67, (112, 188, 76)), (0.82, (36, 120, 60)), (0.93, (136, 116, 100)), (0.975, (250, 250, 250))),
)

Picture = NDArray[np.float64]


def _smoothed(fine: Picture) -> Picture:
    rows, columns = fine.shape[0] // FINENESS, fine.shape[1] // FINENESS
    return fine.reshape(rows, FINENESS, columns, FINENESS, -1).mean((1, 3))


@functools.cache
def world(height: int, width: int) -> Picture:
    """For views of that size. Its edges meet."""
    random, heights = (
        np.random.RandomState(11),
        np.zeros([FINENESS * (ROUND * side // STEPS) for side in (height, width)], complex),
    )
    for down in range(-7, 8):
        for across in range(-7, 8):
            waves = np.hypot(down, across)  # the longest are the highest, so any view tells where it is
            heights[down, across] = np.exp(2j * np.pi * random.rand()) * waves / (1 + (waves / 1.5) ** 3.3)
    land = np.fft.ifft2(heights).real
    bands = np.searchsorted(np.quantile(land, [share for share, _ in BANDS[1:]]), land)
    return _smoothed(np.array([colour for _, colour in BANDS], float)[bands])


@functools.cache
def _craft(height: int, width: int, heading: tuple[int, int]) -> tuple[Picture, Picture]:
    """Its colours, multiplied by its cover, and that cover."""
    y, x = ((np.arange(FINENESS * side) + 0.5) / (FINENESS * side) - 0.5 for side in (height, width))
    turned = (x + 1j * y[:, None]) / (complex(*heading) / abs(complex(*heading))) / 0.15
    ahead, aside = turned.real, np.abs(turned.imag)
    fine = np.zeros((*ahead.shape, 4))
    for size, colour in ((1.3, (30, 16, 30)), (0.9, (240, 50, 44))):
        fine[(aside < 0.5 * (size - ahead)) & (ahead > -0.45 * size - 0.4 * aside)] = (*colour, 1)
    fine[np.abs(turned) < 0.2] = 255, 255, 255, 1
    smooth = _smoothed(fine)
    return smooth[..., :3], smooth[..., 3:]


def view(height: int, width: int, place: tuple[int, int], heading: tuple[int, int]) -> NDArray[np.uint8]:
    """`place` counts steps across and down."""
    moved = np.roll(world(height, width), (-(place[1] * height // STEPS), -(place[0] * width // STEPS)), (0, 1))
    colours, cover = _craft(height, width, heading)
    return (colours + (1 - cover) * moved[:height, :width]).round().astype(np.uint8)


def pressed(seed: int, frames: int) -> NDArray[np.int64]:
    """[frames, keys], as a restless player presses them."""
    random, held, rows = np.random.RandomState(seed), np.zeros(2, int), []
    for frame in range(frames):
        if not frame or random.rand() < 0.25:
            held = random.choice([-1, 0, 1], 2, p=[0.3, 0.4, 0.3])
        rows.append([int(held @ direction > 0) for direction in KEYS.values()])
    return np.array(rows)


def episode(index: int, height: int, width: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Its frames, and the keys that are held after each."""
    keys, place = pressed(index, EPISODE), np.random.RandomState([index, 1]).randint(ROUND, size=2)
    moves, frames = keys @ np.array(list(KEYS.values())), []
    heading: Any = tuple(next((move for move in moves if move.any()), (0, -1)))
    for move in moves:
        frames.append(view(height, width, tuple(place), heading))
        place, heading = place + move, tuple(move) if move.any() else heading
    return np.stack(frames), keys
