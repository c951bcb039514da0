"""The step of Muon, which trains both the student and a fitted codec."""

import math

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. (2024)
NEWTON_SCHULZ_STEPS = 5


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value moved near 1. It takes a stack of matrices too."""
    if matrix.ndim == 2:
        return orthogonalised(matrix[None])[0]
    if matrix.shape[1] > matrix.shape[2]:
        return orthogonalised(matrix.mT).mT
    a, b, c = NEWTON_SCHULZ
    result = matrix / matrix.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result


def step_length(rate: float, matrix: Tensor) -> float:
    """That makes an orthogonalised step as long as a typical one of AdamW at this rate."""
    return rate * 0.2 * math.sqrt(max(matrix.shape))
