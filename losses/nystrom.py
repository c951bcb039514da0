"""The Nystrom summary of a reference set, fitted from its pairwise distances alone.

A landmark is the mean of a cluster of references, and the distance from x to such a mean is
mean_j d(x, j) - mean_jk d(j, k) / 2. So k-means and the coefficients never touch the wide
features, and the distances can be read a strip of rows at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from losses.kernels import Kernel

RIDGE = 1e-6
LLOYD_STEPS = 20


class Distances(Protocol):
    """Squared float64 distances from some rows to every reference."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Tensor: ...


@dataclass(frozen=True)
class Clusters:
    labels: Tensor  # [references]
    sizes: Tensor  # [clusters]
    spreads: Tensor  # [clusters]: mean squared distance of the members to their mean

    def mean_over_members(self, strip: Tensor) -> Tensor:
        return strip.new_zeros(len(strip), len(self.sizes)).index_add_(1, self.labels, strip) / self.sizes

    def distances_from(self, strip: Tensor) -> Tensor:
        """From distances to the references, distances to the cluster means."""
        return (self.mean_over_members(strip) - self.spreads).clamp_min_(0)


@dataclass(frozen=True)
class NystromFit:
    clusters: Clusters
    coefficients: Tensor  # beta, [landmarks]
    reference_mean: float  # k_rr
    gram: Tensor  # the kernel between the landmarks, with the ridge


@dataclass(frozen=True)
class SummaryError:
    """How two estimates of the kernel mean miss it, averaged over held-out clips."""

    squared_bias: float  # of the Nystrom estimate
    variance: float  # of a Monte Carlo estimate from one reference

    @classmethod
    def of(cls, estimate: Tensor, mean: Tensor, mean_square: Tensor) -> "SummaryError":
        """From the estimate at each clip, and the first two moments of its kernel over the references."""
        return cls(float((estimate - mean).square().mean()), float((mean_square - mean.square()).clamp_min(0).mean()))

    def best_share(self, references: int) -> float:
        """The Monte Carlo share with the least squared error for a minibatch of this size."""
        total = self.squared_bias + self.variance / references
        return self.squared_bias / total if total > 0 else 0.0


def strips(distances: Distances, rows: int) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(distances), rows):
        span = slice(start, min(start + rows, len(distances)))
        yield span, distances[span]


def fit_nystrom(
    distances: Distances, kernel: Kernel, landmarks: int, rows: int, weights: Tensor | None = None
) -> NystromFit:
    """Fit landmarks by k-means, then beta and k_rr, reading `rows` rows at a time. `weights` add up to 1."""
    clusters = k_means(distances, landmarks, rows)
    count = len(clusters.sizes)
    weights = torch.full((len(distances),), 1 / len(distances), dtype=torch.float64) if weights is None else weights
    between = torch.zeros(count, count, dtype=torch.float64)
    kernel_means = torch.zeros(count, dtype=torch.float64)
    reference_mean = 0.0
    for span, strip in strips(distances, rows):
        to_landmarks = clusters.distances_from(strip)
        between.index_add_(0, clusters.labels[span], to_landmarks)
        kernel_means += weights[span] @ kernel(to_landmarks)
        reference_mean += float(weights[span] @ kernel(strip) @ weights)
    between.div_(clusters.sizes[:, None]).sub_(clusters.spreads[:, None]).clamp_min_(0).fill_diagonal_(0)
    gram = kernel(between)
    gram.diagonal().add_(RIDGE)
    return NystromFit(clusters, torch.linalg.solve(gram, kernel_means), reference_mean, gram)


def k_means(distances: Distances, count: int, rows: int) -> Clusters:
    clusters = _clusters(_farthest_first(distances, count), distances, rows)
    for _ in range(LLOYD_STEPS):
        labels = torch.cat([clusters.distances_from(strip).argmin(1) for _, strip in strips(distances, rows)])
        if torch.equal(labels, clusters.labels):
            break
        clusters = _clusters(labels, distances, rows)
    return clusters


def _farthest_first(distances: Distances, count: int) -> Tensor:
    """Each reference's nearest seed. Identical references can leave fewer than `count` seeds."""
    nearest = distances[0:1][0].clone()
    negligible = 1e-10 * float(nearest.max())
    labels = torch.zeros(len(nearest), dtype=torch.long)
    for label in range(1, count):
        seed = int(nearest.argmax())
        if nearest[seed] <= negligible:
            break
        row = distances[seed : seed + 1][0]
        labels[row < nearest] = label
        nearest = torch.minimum(nearest, row)
    return labels


def _clusters(labels: Tensor, distances: Distances, rows: int) -> Clusters:
    _, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
    within = torch.zeros(len(sizes), dtype=torch.float64)
    for span, strip in strips(distances, rows):
        within.index_add_(0, labels[span], (strip * (labels[span, None] == labels)).sum(1))
    return Clusters(labels, sizes, within / (2 * sizes**2))


def summary_error(
    fit: NystromFit, kernel: Kernel, held_out: Distances, rows: int, weights: Tensor | None = None
) -> SummaryError:
    """Compare the summary with the exact kernel mean, over references of these `weights`, at each held-out clip."""
    moments = []
    for _, strip in strips(held_out, rows):
        exact = kernel(strip)
        means = [values.mean(1) if weights is None else values @ weights for values in (exact, exact.square())]
        moments.append(torch.stack([kernel(fit.clusters.distances_from(strip)) @ fit.coefficients, *means]))
    return SummaryError.of(*torch.cat(moments, 1))
