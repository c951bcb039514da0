"""The step of Muon, which trains both the student and a fitted codec."""

import math

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. (2024)
NEWTON_SCHULZ_STEPS = 5


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value moved near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    result = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result


def step_length(rate: float, matrix: Tensor) -> float:
    """That makes an orthogonalised step as long as a typical one of AdamW at this rate."""
    return rate * 0.2 * math.sqrt(max(matrix.shape))
