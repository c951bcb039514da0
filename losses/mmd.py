"""Nystrom, Monte Carlo and hybrid MMD, with its cotangent in closed form."""

from dataclasses import dataclass

import torch
from torch import Tensor

from losses.kernels import Kernel, Points, SumOverShards, full_precision, joint_distances, unsharded
from losses.protocols import Comparison, LossTerm, Target


@dataclass(frozen=True)
class MMDLoss:
    """M = mean k(G,G) - 2 [(1-a) mean k(G,Z) beta + a mean k(G,T)] + (1-a) k_rr + a mean k(T,T).

    Autograd only ever sees the small distance matrices. Each cotangent row is then a
    weighted sum of rows of G, Z and T, so no graph over the wide features exists.
    """

    diagonal: bool = True  # keep k(x, x) in the means within a set
    normalize: bool = True  # divide by stopgrad(|M|) + floor
    floor: float = 1e-4
    block: int | None = None  # compare each `block` videos on their own, as a trainer without a cache would

    def __post_init__(self) -> None:
        if self.floor <= 0:
            raise ValueError(f"floor must be above 0, not {self.floor}")
        if self.block is not None and self.block < 2:
            raise ValueError(f"block must be at least 2, not {self.block}")

    def __call__(self, comparison: Comparison, selected: Tensor, total: SumOverShards = unsharded) -> LossTerm:
        generated, target = comparison.generated, comparison.target
        sets = _attractors(comparison)
        pairs = {"generated": (generated, generated)} | {name: (generated, s) for name, s in sets.items()}
        if "references" in sets:
            pairs["among_references"] = (sets["references"], sets["references"])
        distances = dict(zip(pairs, joint_distances(list(pairs.values()), total), strict=True))

        moving = [distances[name].requires_grad_() for name in ("generated", *sets)]
        with torch.enable_grad():
            terms = self._terms(distances, target)
            mmd = terms["repulsion"] - 2 * terms["attraction"] + terms["reference"]
            # The absolute value keeps a negative estimate from flipping the gradient.
            scale = mmd.detach().abs() + self.floor if self.normalize else 1.0
            scaled = target.weight * (mmd / scale).mean()
            within, *across = torch.autograd.grad(scaled, moving)

        # A video is both arguments of k(G,G).
        slopes = [(within + within.T).fill_diagonal_(0), *across]
        cotangents = _pull_back([s[selected] for s in slopes], [generated, *sets.values()], selected)
        details = {name: term.detach().mean() for name, term in terms.items()}
        return LossTerm(mmd.detach().mean(), scaled.detach(), details, cotangents)

    def _terms(self, distances: dict[str, Tensor], target: Target) -> dict[str, Tensor]:
        """The three terms of M, for each block of generated videos."""
        kernel, share = target.kernel, target.monte_carlo_share
        count = len(distances["generated"])
        size = self.block or count
        blocks = distances["generated"].view(count // size, size, count // size, size)
        repulsion = self._mean_within(kernel(blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)))
        attraction = repulsion.new_zeros(count)
        reference = repulsion.new_full((), (1 - share) * target.reference_mean)
        if share < 1:
            attraction = attraction + (1 - share) * kernel(distances["landmarks"]) @ target.coefficients
        if share > 0:
            attraction = attraction + share * kernel(distances["references"]).mean(1)
            reference = reference + share * self._mean_within(kernel(distances["among_references"]))
        attraction = attraction.view(-1, size).mean(1)
        return {"repulsion": repulsion, "attraction": attraction, "reference": reference}

    def _mean_within(self, values: Tensor) -> Tensor:
        if self.diagonal:
            return values.mean((-2, -1))
        size = values.shape[-1]
        return (values.sum((-2, -1)) - values.diagonal(dim1=-2, dim2=-1).sum(-1)) / (size * (size - 1))


def _attractors(comparison: Comparison) -> dict[str, Points]:
    share = comparison.target.monte_carlo_share
    sets = {"landmarks": comparison.target.landmarks} if share < 1 else {}
    if share > 0:
        if comparison.references is None:
            raise ValueError("A Monte Carlo share above 0 needs a reference minibatch.")
        sets["references"] = comparison.references
    return sets


def _pull_back(slopes: list[Tensor], sets: list[Points], selected: Tensor) -> Tensor:
    """Chain rule through |g - y|^2: the sum over y of 2 slope (g - y). The first set holds the g."""
    weights = [-2 * slope for slope in slopes]
    rows = torch.arange(len(selected), device=selected.device)
    weights[0][rows, selected] = 2 * torch.cat(slopes, 1).sum(1)
    own = sets[0].features
    with full_precision(own.device):
        cotangents = weights[0].to(own.dtype) @ own
        for weight, points in zip(weights[1:], sets[1:], strict=True):
            cotangents.addmm_(weight.to(own.dtype), points.features)
    return cotangents


def unbiased_mmd(
    kernel: Kernel,
    distances: tuple[Tensor, Tensor, Tensor],
    origins: tuple[Tensor, Tensor],
    y_weights: Tensor | None = None,
) -> float:
    """The U-statistic from the (x,x), (x,y) and (y,y) squared distances.

    Rows of one origin, such as two videos made from one clip's caption, are not
    independent, so those pairs are left out along with the diagonal.
    """
    x, y = ((ids, torch.ones(len(ids)) if w is None else w) for ids, w in zip(origins, (None, y_weights), strict=True))
    means = []
    for block, ((a, a_weights), (b, b_weights)) in zip(distances, [(x, x), (x, y), (y, y)], strict=True):
        weights = (a[:, None] != b) * a_weights[:, None] * b_weights
        means.append((kernel(block) * weights).sum() / weights.sum())
    return float(means[0] - 2 * means[1] + means[2])
