"""Films joined from known pieces."""

import numpy as np
from PIL import Image

ROWS, COLUMNS = 72, 128


def shot(seed, frames=16):
    """A pan over a scene of its own."""
    random = np.random.RandomState(seed)
    coarse = random.randint(50, 240, (5, 12, 3)).astype(np.uint8)
    scene = np.array(Image.fromarray(coarse).resize((COLUMNS + frames, ROWS), Image.Resampling.BICUBIC))
    return [np.ascontiguousarray(scene[:, left : left + COLUMNS]) for left in range(frames)]


def black(frames=8):
    return [np.zeros((ROWS, COLUMNS, 3), np.uint8)] * frames


def faded_out(frames):
    return [(frame * (1 - (n + 1) / len(frames))).astype(np.uint8) for n, frame in enumerate(frames)]


def letterboxed(frames, bar=10):
    return [np.pad(frame[bar:-bar], ((bar, bar), (0, 0), (0, 0))) for frame in frames]
