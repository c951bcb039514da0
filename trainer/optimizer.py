"""AdamW on local shards, with the rate a function of the update."""

import math

import torch
from torch.optim.adamw import adamw

from trainer.config.schema import Optimizer
from trainer.data.sampler import batches
from trainer.student import Shards

# Tensors updated at once: enough to amortise launches, few enough to bound the temporaries.
GROUP = 64


def learning_rate(settings: Optimizer, update: int) -> float:
    """The rate of `update`, counted from 1: warm-up, decay until the horizon, then flat."""
    progress = min(1.0, (update - 1) / settings.horizon)
    left = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1.0}
    final = settings.lr / 5 if settings.final_lr is None else settings.final_lr
    return (final + (settings.lr - final) * left[settings.schedule]) * min(1.0, update / max(settings.warmup, 1))


class AdamW:
    """torch's AdamW kernel over moments that are plain named tensors, to save or offload as they are."""

    def __init__(self, weights: Shards, settings: Optimizer, home: torch.device) -> None:
        self.settings = settings
        self.steps = 0
        self.first_moments = {name: torch.zeros_like(w, device=home) for name, w in weights.items()}
        self.second_moments = {name: torch.zeros_like(w, device=home) for name, w in weights.items()}

    def step(self, weights: Shards, gradients: Shards, rate: float) -> None:
        for names in batches([name for name, weight in weights.items() if weight.numel()], GROUP):
            stored = [moments[name] for moments in (self.first_moments, self.second_moments) for name in names]
            working = [moment.to(weights[names[0]].device) for moment in stored]
            adamw(
                [weights[name] for name in names],
                [gradients[name] for name in names],
                working[: len(names)],
                working[len(names) :],
                [],
                [torch.tensor(float(self.steps)) for _ in names],
                amsgrad=False,
                beta1=self.settings.betas[0],
                beta2=self.settings.betas[1],
                lr=rate,
                weight_decay=self.settings.weight_decay,
                eps=self.settings.eps,
                maximize=False,
            )
            for home, moment in zip(stored, working, strict=True):
                if home is not moment:
                    home.copy_(moment)
        self.steps += 1
