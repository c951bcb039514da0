"""What the GradCache asks of a loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from losses.kernels import Kernel, Points, SumOverShards


@dataclass(frozen=True)
class Target:
    """The reference distribution in one feature space."""

    kernel: Kernel
    landmarks: Points
    coefficients: Tensor  # [landmarks], float64
    reference_mean: float  # k_rr, the mean kernel over all reference pairs
    monte_carlo_share: float  # 0 is pure Nystrom, 1 pure Monte Carlo
    weight: float = 1.0


@dataclass(frozen=True)
class Comparison:
    """Everything one feature space contributes to an update."""

    generated: Points  # all B videos, in global order
    references: Points | None  # the reference minibatch
    target: Target


@dataclass(frozen=True)
class LossTerm:
    """One feature space's part of the loss."""

    raw: Tensor  # scalar, before normalisation and weight
    scaled: Tensor  # scalar; the loss is the mean of these over the spaces
    details: Mapping[str, Tensor]  # scalars to log
    cotangents: Tensor  # [selected, columns]: d scaled / d generated.features[selected]


class FeatureLoss(Protocol):
    def __call__(self, comparison: Comparison, selected: Tensor, total: SumOverShards) -> LossTerm:
        """Score all generated rows and differentiate the `selected` ones."""
