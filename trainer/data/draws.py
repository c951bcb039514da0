"""Seeded draws of clips."""

import functools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trainer.runtime.seeding import random_state

Item = TypeVar("Item")
Shares = NDArray[np.float64]  # of each clip in a mix; they add up to 1


def batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def draw_clips(
    seed: int, purpose: str, update: int, count: int, available: int, shares: Shares | None = None
) -> list[int]:
    """The next `count` clips of a shuffled pass over the data, in random order. With `shares`, a weighted draw."""
    if shares is None:
        places = np.arange((update - 1) * count, update * count)
        clips = [
            int(_shuffled(seed, purpose, place // available, available)[place % available]) for place in places.tolist()
        ]
    else:
        clips = draw_weighted(random_state(seed, purpose, "weighted", update), shares, count)
    return [clips[index] for index in random_state(seed, purpose, "order", update).permutation(count)]


@functools.lru_cache(maxsize=8)
def _shuffled(seed: int, purpose: str, number: int, available: int) -> NDArray[np.intp]:
    return random_state(seed, purpose, number).permutation(available)


def draw_weighted(random: np.random.RandomState, shares: Shares, count: int) -> list[int]:
    """Systematic sampling: clips of one share are drawn as often as their total says, to within one."""
    order = np.lexsort((random.random_sample(len(shares)), shares))
    marks = (np.arange(count) + random.random_sample()) / count * shares.sum()
    return order[np.minimum(np.searchsorted(np.cumsum(shares[order]), marks), len(shares) - 1)].tolist()


def with_picture(seed: int, purpose: str, update: int, count: int, share: float) -> list[bool]:
    """Whether the video at each position starts from a picture."""
    return (random_state(seed, purpose, "pictures", update).random_sample(count) < share).tolist()
