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
