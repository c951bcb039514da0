"""Continuation alignment: how far a chunk predicted from real context is from the real chunk."""

import torch.nn.functional as F
from torch import Tensor


def velocity_error(predicted: Tensor, clean: Tensor, sigma: Tensor) -> Tensor:
    """The flow-matching loss of each video, [batch], from predicted clean latents.

    `sigma` is [batch] or [batch, frames]. Frames at level 0 were given, and are left out.
    """
    errors = (predicted - clean).square().mean((1, 3, 4))
    sigma = sigma.reshape(len(sigma), -1).expand_as(errors)
    counted = sigma > 0
    return (errors * counted / sigma.where(counted, 1).square()).sum(1) / counted.sum(1).clamp_min(1)


def token_distance(predicted: Tensor, clean: Tensor) -> Tensor:
    """Mean cosine distance between [batch, tokens, channels] features, [batch]."""
    return (1 - F.cosine_similarity(predicted, clean, dim=-1)).mean(1)


def balance_factor(*, mmd_norm: float, continuation_norm: float, loss: float, first_loss: float) -> float:
    """The factor that makes the continuation gradient as long as the MMD's, fading to a tenth."""
    if continuation_norm == 0:
        return 0.0
    remaining = min(loss / first_loss, 1.0) if first_loss > 0 else 0.0
    return (0.1 + 0.9 * remaining) * mmd_norm / continuation_norm
