"""Continuation alignment: how far a chunk predicted from real context is from the real chunk."""

import torch.nn.functional as F
from torch import Tensor


def velocity_error(predicted: Tensor, clean: Tensor, sigma: Tensor) -> Tensor:
    """The flow-matching loss of each video, [batch], from predicted clean latents."""
    return (predicted - clean).square().flatten(1).mean(1) / sigma.square()


def token_distance(predicted: Tensor, clean: Tensor) -> Tensor:
    """Mean cosine distance between [batch, tokens, channels] features, [batch]."""
    return (1 - F.cosine_similarity(predicted, clean, dim=-1)).mean(1)
