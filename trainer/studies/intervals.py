"""Means over a few seeds, with Student's intervals."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    reach: float  # to either side; infinite with one seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        if len(values) < 2:
            return cls(values[0], math.inf)
        return cls(
            statistics.fmean(values), t_quantile(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
        )

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.reach

    def __str__(self) -> str:
        return f"{self.mean:.3g}" + f" ± {self.reach:.2g}" * math.isfinite(self.reach)


def t_quantile(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density is cos(angle) ** (freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))
