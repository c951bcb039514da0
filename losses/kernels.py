"""Squared distances between very wide rows, and the kernels on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

SumOverShards = Callable[[Tensor], Tensor]
Family = Literal["gaussian", "laplace", "energy"]

# Each family as a function of (distance / width)^2. The addend keeps a root's slope finite at distance 0.
PROFILES: dict[Family, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda squared: torch.exp(squared / -2),
    "laplace": lambda squared: torch.exp(-torch.sqrt(squared + 1e-6)),
    "energy": lambda squared: -torch.sqrt(squared + 1e-6),
}

# Partial products are added in float64, so fp32 error does not grow with the width.
COLUMN_BLOCK = 65_536
NORM_PIECE = 4096


def unsharded(tensor: Tensor) -> Tensor:
    """The sum over shards when one process holds every column."""
    return tensor


@dataclass(frozen=True)
class Points:
    """Videos in the kernel's space."""

    features: Tensor  # [rows, columns], centred; may be one shard of the columns
    prompts: Tensor | None = None  # [rows, width], scaled; whole on every shard

    def __len__(self) -> int:
        return len(self.features)

    def to(self, device: torch.device) -> "Points":
        prompts = None if self.prompts is None else self.prompts.to(device, non_blocking=True)
        return Points(self.features.to(device, non_blocking=True), prompts)


@dataclass(frozen=True)
class Kernel:
    """The mean of kernels of width `sigma` times each multiple."""

    sigma: float
    multiples: tuple[float, ...] = (1.0,)
    family: Family = "gaussian"

    def __call__(self, squared_distance: Tensor) -> Tensor:
        parts = [PROFILES[self.family](squared_distance / (self.sigma * m) ** 2) for m in self.multiples]
        return sum(parts[1:], parts[0]) / len(parts)


@contextmanager
def fp32_products(mode: Literal["ieee", "tf32"]) -> Iterator[None]:
    """How a GPU multiplies fp32 matrices."""
    matmul = torch.backends.cuda.matmul
    previous, matmul.fp32_precision = matmul.fp32_precision, mode
    try:
        yield
    finally:
        matmul.fp32_precision = previous


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep matrix products out of autocast and TF32."""
    with fp32_products("ieee"), torch.autocast(device.type, enabled=False):
        yield


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """[len(left), len(right)] in float64. Centre the rows first, or fp32 cancels."""
    total = left.new_zeros((len(left), len(right)), dtype=torch.float64)
    with full_precision(left.device):
        for a, b in zip(left.split(COLUMN_BLOCK, 1), right.split(COLUMN_BLOCK, 1), strict=True):
            gram = (a @ b.T).double()
            if left is right:
                left_norms = right_norms = gram.diagonal()
            else:
                left_norms, right_norms = _squared_norms(a), _squared_norms(b)
            total += left_norms[:, None] + right_norms - 2 * gram
    return total


def _squared_norms(rows: Tensor) -> Tensor:
    # vector_norm needs no temporary but sums naively, so it only gets short pieces.
    count, rest = divmod(rows.shape[1], NORM_PIECE)
    whole, tail = rows.split([count * NORM_PIECE, rest], 1)
    pieces = (whole.unflatten(1, (count, NORM_PIECE)), tail[:, None])
    return torch.cat([torch.linalg.vector_norm(piece, dim=2) for piece in pieces], 1).double().square().sum(1)


def joint_distances(pairs: Sequence[tuple[Points, Points]], total: SumOverShards = unsharded) -> list[Tensor]:
    """Squared distances, prompts included, for several pairs of sets in one reduction."""
    partial = [squared_distances(a.features, b.features) for a, b in pairs]
    summed = total(torch.cat([block.flatten() for block in partial])).split([p.numel() for p in partial])
    blocks = []
    for (a, b), flat in zip(pairs, summed, strict=True):
        block = flat.view(len(a), len(b))
        if a.prompts is not None and b.prompts is not None:
            block = block + squared_distances(a.prompts.double(), b.prompts.double())
        blocks.append(block.clamp_min(0))
    return blocks


def median_distance(squared: Tensor) -> float:
    """The median of the given distances, identical pairs aside; 0 if all pairs are identical."""
    distinct = squared[squared > 1e-10 * max(float(squared.max()), 1e-2)]
    return float(distinct.median().sqrt()) if len(distinct) else 0.0
