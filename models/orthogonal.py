"""The step of Muon, which trains both the student and a fitted codec."""

import math

import torch
from torch import Tensor

# Polar Express (Amsel et al., 2025): each is the odd quintic that brings the range left by the one before nearest to 1.
# The first aims only at [0.025, 1.01], or bf16's rounding would flip values that it sends near 0.
QUINTICS = ((7.4582, -20.7828, 14.9302), (4.116, -3.4932, 0.7643), (3.0572, -2.2595, 0.4728))
TINY = 1e-7


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with the values within 0.5 of 1, down to those a 150th of the largest.

    It takes a stack of matrices too.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalised(matrix.mT).mT
    result = matrix / _norm(matrix)
    for step, (a, b, c) in enumerate(QUINTICS):
        gram = result @ result.mT
        squared = gram @ gram
        # This bounds the largest singular value much more closely than the matrix's own norm does.
        scale = 1.0 if step else _norm(squared) ** -0.25
        factor = gram.mul_(b * scale**3).add_(squared.mul_(c * scale**5))
        factor.diagonal(0, -2, -1)[..., None].add_(a * scale)
        result = factor @ result
    return result


def _norm(matrix: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrix, dim=(-2, -1), keepdim=True).clamp_min(TINY)


def step_length(rate: float, matrix: Tensor) -> float:
    """That makes an orthogonalised step as long as a typical one of AdamW at this rate."""
    return rate * 0.2 * math.sqrt(max(matrix.shape))
