"""Optimizers on local shards, with the rate a function of the update.

Their state is plain named tensors in the weights' shapes, so that it is saved, resharded and offloaded as they are.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from models.optimizer_steps import adamw_step, muon_step, nesterov_directions, orthogonalised
from trainer.config.keys import Fraction, NonNegative, Positive
from trainer.config.schema import Rates
from trainer.data.draws import batches
from trainer.errors import UserError
from trainer.networks.sharded import Sharded, Shards
from trainer.runtime.precision import DTYPES

# Tensors updated at once: enough to amortise launches, few enough to bound the temporaries.
GROUP = 64
STACKED = 1 << 20  # numbers in the matrices of one shape that are orthogonalised together
MATRIX_RANKS = (2, 4, 5)  # of the weights of linear layers and of convolutions


def learning_rate(settings: Rates, update: int) -> float:
    """The rate of `update`, counted from 1: warm-up, decay until the horizon, then flat."""
    progress = min(1.0, (update - 1) / settings.horizon)
    left = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1.0}
    final = settings.lr / 5 if settings.final_lr is None else settings.final_lr
    return (final + (settings.lr - final) * left[settings.schedule]) * min(1.0, update / max(settings.warmup, 1))


@runtime_checkable
class Optimizer(Protocol):
    def new_moments(self, weights: Shards, home: torch.device) -> dict[str, Shards]:
        """Its state before the first step: named sets of tensors, each in the shape of its weight's shard."""

    def step(self, student: Sharded, gradients: Shards, moments: dict[str, Shards], steps: int, rate: float) -> None:
        """Change the student's shards and the moments in place. `steps` were taken before this one."""


class AdamW:
    def __init__(self, betas: tuple[Fraction, Fraction], eps: Positive, weight_decay: NonNegative) -> None:
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay

    def new_moments(self, weights: Shards, home: torch.device) -> dict[str, Shards]:
        return {kind: _zeros(weights, home) for kind in ("first_moments", "second_moments")}

    def step(self, student: Sharded, gradients: Shards, moments: dict[str, Shards], steps: int, rate: float) -> None:
        weights = student.shards()
        for names in batches([name for name in moments["second_moments"] if weights[name].numel()], GROUP):
            stored = [moments[kind][name] for kind in ("first_moments", "second_moments") for name in names]
            with _visiting(stored, student.device) as working:
                adamw_step(
                    [weights[name] for name in names],
                    [gradients[name] for name in names],
                    working[: len(names)],
                    working[len(names) :],
                    steps=steps,
                    rate=rate,
                    betas=self.betas,
                    eps=self.eps,
                    weight_decay=self.weight_decay,
                )


class Muon(AdamW):
    """Orthogonalised Nesterov momentum for the `matrices`, and AdamW for the rest, at one rate.

    Its momentum and step length are those of `torch.optim.Muon` with `match_rms_adamw`. That cannot be used here:
    it would orthogonalise each shard alone, and always in bf16, which is slow on most CPUs.
    """

    def __init__(
        self,
        betas: tuple[Fraction, Fraction],
        eps: Positive,
        weight_decay: NonNegative,
        momentum: Fraction,
        matrices: re.Pattern[str],
    ) -> None:
        super().__init__(betas, eps, weight_decay)
        self.momentum, self.matrices = momentum, matrices

    def new_moments(self, weights: Shards, home: torch.device) -> dict[str, Shards]:
        rest = {name: w for name, w in weights.items() if w.ndim not in MATRIX_RANKS or not self.matrices.search(name)}
        if len(rest) == len(weights):
            raise UserError(
                f"Muon's matrices={self.matrices.pattern} matches no trainable matrix. Change it, or use adamw."
            )
        return {"first_moments": _zeros(weights, home), "second_moments": _zeros(rest, home)}

    def step(self, student: Sharded, gradients: Shards, moments: dict[str, Shards], steps: int, rate: float) -> None:
        super().step(student, gradients, moments, steps, rate)
        weights = student.shards()
        by_shape = defaultdict(list)
        for name in weights:
            if name not in moments["second_moments"]:
                by_shape[student.parameters[name].shape].append(name)
        stacks = [one for shape, names in by_shape.items() for one in batches(names, max(1, STACKED // shape.numel()))]
        for names in stacks:
            with _visiting([moments["first_moments"][name] for name in names], student.device) as momenta:
                shards = nesterov_directions([gradients[name] for name in names], momenta, self.momentum)
            # Orthogonalising mixes rows, so every rank does whole matrices and keeps its own.
            stack = torch.stack(list(map(student.whole, names, shards))).flatten(2)
            for name, direction in zip(names, orthogonalised(stack.to(DTYPES[student.precision])), strict=True):
                muon_step(weights[name], direction, student.rows(name), rate=rate, weight_decay=self.weight_decay)


def _zeros(weights: Shards, home: torch.device) -> Shards:
    return {name: torch.zeros_like(weight, device=home) for name, weight in weights.items()}


@contextmanager
def _visiting(stored: Sequence[Tensor], device: torch.device) -> Iterator[list[Tensor]]:
    """Offloaded moments come to the device for the block, and go home changed."""
    working = [moment.to(device) for moment in stored]
    yield working
    for home, moment in zip(stored, working, strict=True):
        if home is not moment:
            home.copy_(moment)
