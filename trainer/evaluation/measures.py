"""Measures of a set of videos against real ones. Distances are squared; x are the scored, y the real."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from losses.kernels import Kernel
from trainer.data.draws import draw_weighted

NEIGHBOURS = 3
QUANTILES = 4096


def mean(values: Tensor, weights: Tensor | None = None) -> float:
    """Over rows, which have these `weights` in a mix."""
    rows = values.double().reshape(len(values), -1).mean(1)
    return float(rows.mean() if weights is None else rows @ weights / weights.sum())


def _pair_mean(yy: Tensor, weights: Tensor | None) -> Tensor:
    pairs = _others(yy) * (1.0 if weights is None else weights[:, None] * weights)
    return (yy * pairs).sum() / pairs.sum()


def precision_and_coverage(xy: Tensor, yy: Tensor, weights: Tensor | None = None) -> tuple[float, float]:
    """The share of x inside some real clip's neighbourhood, and of neighbourhoods that hold an x."""
    radii = yy.kthvalue(min(NEIGHBOURS + 1, len(yy)), dim=1).values
    inside = xy <= radii
    return mean(inside.any(1)), mean(inside.any(0), weights)


def reach(kernel: Kernel, xy: Tensor, yy: Tensor, weights: Tensor | None = None) -> float:
    """How strongly a Gaussian of the kernel's width links the videos to real clips, over real clips to each other."""
    gaussian = replace(kernel, family="gaussian")
    return mean(gaussian(xy).T, weights) / float(_pair_mean(gaussian(yy), weights).clamp_min(1e-300))


def frechet(xx: Tensor, xy: Tensor, yy: Tensor, weights: Tensor | None = None) -> float:
    """The squared Frechet distance between Gaussians fitted to x and y, exactly, from the distances alone."""
    a = xx.new_full((len(xx),), 1 / len(xx))
    b = yy.new_full((len(yy),), 1 / len(yy)) if weights is None else weights / weights.sum()
    spreads, corrections = (a @ xx @ a / 2, b @ yy @ b / 2), (1 / (1 - a @ a), 1 / (1 - b @ b))
    between_means = a @ xy @ b - sum(spreads)
    products = (xy - (xy @ b)[:, None] - a @ xy + a @ xy @ b) / -2  # of centred x with centred y
    # The roots of the eigenvalues of the two covariances' product are the singular values of these.
    roots = torch.linalg.svdvals((a * corrections[0]).sqrt()[:, None] * products * (b * corrections[1]).sqrt())
    return float(between_means + spreads[0] * corrections[0] + spreads[1] * corrections[1] - 2 * roots.sum())


def diversity(xx: Tensor, yy: Tensor, same_caption: Tensor, weights: Tensor | None = None) -> float:
    """The distance between videos of one caption, as a share of the distance between real clips."""
    return float(xx[same_caption & _others(xx)].sqrt().mean() / _pair_mean(yy.sqrt(), weights))


def prompt_following(xy: Tensor, same_caption: Tensor) -> float:
    """How often a video is nearer to a real clip of its caption than to one of another. Chance is 0.5."""
    shares = [
        (row[own, None] < row[~own]).double().mean()
        for row, own in zip(xy, same_caption, strict=True)
        if own.any() and not own.all()
    ]
    return float(torch.stack(shares).mean()) if shares else math.nan


def chunk_jump(changes: Tensor, boundaries: Sequence[int]) -> float:
    """The change between frames across chunk boundaries, over that within chunks."""
    across = torch.zeros(changes.shape[1], dtype=torch.bool)
    across[list(boundaries)] = True
    return float(changes[:, across].mean() / changes[:, ~across].mean())


def patch_distance(x: Tensor, y: Tensor, weights: Tensor | None = None) -> float:
    """The sliced Wasserstein-1 distance between [videos, patches, directions] projections."""
    if weights is not None:
        y = y[draw_weighted(np.random.RandomState(0), weights.numpy(), 2 * len(y))]

    def quantiles(projections: Tensor) -> np.ndarray:
        ordered = np.sort(projections.flatten(0, 1).T.contiguous().numpy())
        return ordered[:, ((np.arange(QUANTILES) + 0.5) / QUANTILES * ordered.shape[1]).astype(int)]

    return float(np.abs(quantiles(x) - quantiles(y)).mean())


def jackknife(measure: Callable[[int], Mapping[str, float]], groups: int) -> dict[str, float]:
    """Standard errors from `measure(g)`, the scores with group g left out."""
    samples = [measure(group) for group in range(groups)]
    return {name: math.sqrt(groups - 1) * float(np.std([s[name] for s in samples])) for name in samples[0]}


def _others(square: Tensor) -> Tensor:
    return ~torch.eye(len(square), dtype=torch.bool)
