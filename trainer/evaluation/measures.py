"""Measures of a set of videos against real ones. Distances are squared; x are the scored, y the real."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from losses.kernels import Kernel

NEIGHBOURS = 3
QUANTILES = 4096


def precision_and_coverage(xy: Tensor, yy: Tensor) -> tuple[float, float]:
    """The share of x inside some real clip's neighbourhood, and of neighbourhoods that hold an x."""
    radii = yy.kthvalue(min(NEIGHBOURS + 1, len(yy)), dim=1).values
    inside = xy <= radii
    return float(inside.any(1).double().mean()), float(inside.any(0).double().mean())


def reach(kernel: Kernel, xy: Tensor, yy: Tensor) -> float:
    """How strongly a Gaussian of the kernel's width links the videos to real clips, over real clips to each other."""
    gaussian = replace(kernel, family="gaussian")
    return float(gaussian(xy).mean() / gaussian(yy[_others(yy)]).mean().clamp_min(1e-300))


def diversity(xx: Tensor, yy: Tensor, same_caption: Tensor) -> float:
    """The distance between videos of one caption, as a share of the distance between real clips."""
    return float(xx[same_caption & _others(xx)].sqrt().mean() / yy[_others(yy)].sqrt().mean())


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


def patch_distance(x: Tensor, y: Tensor) -> float:
    """The sliced Wasserstein-1 distance between [videos, patches, directions] projections."""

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
