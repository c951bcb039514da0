"""Distances between several samples of one condition and the one outcome that really followed it.

Samples are [conditions, samples, tokens, channels], outcomes [conditions, tokens, channels], and results [conditions].
"""

import torch
from torch import Tensor

SOFTENING = 1e-6  # under the root, so that equal samples have a gradient
SINKHORN_EPSILON, SINKHORN_ITERATIONS = 0.05, 10  # Priming's (arXiv 2610.20331)


def energy_distance(samples: Tensor, real: Tensor) -> Tensor:
    """2 E|x - y| - E|x - x'| for each token, with lengths as root mean squares.

    Over outcomes, its mean is least where the samples have the outcomes' distribution, however few they are.
    """
    across = _mean_length(samples - real[:, None])
    if samples.shape[1] == 1:  # of a student that takes no noise, whose samples would all be equal
        return 2 * across
    first, second = torch.triu_indices(samples.shape[1], samples.shape[1], 1, device=samples.device)
    return 2 * across - _mean_length(samples[:, first] - samples[:, second])


def _mean_length(gaps: Tensor) -> Tensor:
    return (gaps.square().mean(3) + SOFTENING).sqrt().mean((1, 2))


def sinkhorn_distance(samples: Tensor, real: Tensor) -> Tensor:
    """For each token, the transport cost to the outcome less that to the other samples, each over its own scale.

    Priming draws a second set of samples to hold still. Here each sample's fellows are that set.
    """
    samples, count = samples.transpose(1, 2), samples.shape[1]
    across = (samples - real[:, :, None]).square().mean((2, 3))
    costs = (samples[:, :, :, None] - samples.detach()[:, :, None]).square().mean(4)
    costs = costs / (costs.detach().sum((2, 3), keepdim=True) / (count * (count - 1)) + SOFTENING)
    own = torch.eye(count, dtype=torch.bool, device=samples.device)
    plan = (-costs.detach() / SINKHORN_EPSILON).masked_fill(own, -torch.inf)
    for _ in range(SINKHORN_ITERATIONS):
        plan = plan.log_softmax(2).log_softmax(3)
    return (across / (across.detach() + SOFTENING) - (plan.exp() * costs).sum((2, 3)) / count).mean(1)
