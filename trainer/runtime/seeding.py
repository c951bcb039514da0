"""Randomness as a pure function of the seed and of what it is for, so there is no state to save."""

import hashlib

import numpy as np


def derive(seed: int, *purpose: int | str) -> int:
    text = repr((seed, *purpose)).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.sha256(text).digest()[:8]) >> 1


def random_state(seed: int, *purpose: int | str) -> np.random.RandomState:
    """NumPy's legacy generator, whose streams are the same in every version."""
    return np.random.RandomState(divmod(derive(seed, *purpose), 2**32))
