"""Gradients as named sets of local shards, so that two losses can be measured and mixed."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from trainer.errors import UserError
from trainer.networks.student import Student, local
from trainer.runtime.ranks import Ranks


def names_matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    """The names in which one of the regular expressions is found. Each must match something."""
    names = list(names)
    found = {pattern: {name for name in names if re.search(pattern, name)} for pattern in patterns}
    if unmatched := [pattern for pattern, matched in found.items() if not matched]:
        example = names[len(names) // 2]
        raise UserError(f"train.parameters: '{unmatched[0]}' matches no parameter. Names look like {example}.")
    return set().union(*found.values())


class GradientSet:
    def __init__(self, tensors: dict[str, Tensor], ranks: Ranks, replicas: int = 1) -> None:
        self.tensors = tensors
        self.ranks = ranks
        self.replicas = replicas  # how many ranks hold each shard

    @classmethod
    def take(
        cls, parameters: Mapping[str, nn.Parameter], ranks: Ranks, replicas: int = 1, only: Sequence[str] = ()
    ) -> Self:
        """Move the gradients out of the trainable parameters. A tied weight counts once, under its first name."""
        wanted = names_matching(parameters, only) if only else parameters.keys()
        tensors, seen = {}, set()
        for name, parameter in parameters.items():
            if name not in wanted or not parameter.requires_grad or id(parameter) in seen:
                continue
            if parameter.grad is None:
                raise UserError(f"{name} is trainable but got no gradient. Freeze it, or set train.parameters.")
            seen.add(id(parameter))
            tensors[name], parameter.grad = local(parameter.grad), None
        return cls(tensors, ranks, replicas)

    @classmethod
    def of(cls, student: Student) -> Self:
        """Move out what the backward passes have accumulated."""
        return cls.take(student.parameters, student.ranks, student.fsdp.replicas)

    def add(self, other: Mapping[str, Tensor], factor: float = 1.0) -> Self:
        if other.keys() != self.tensors.keys():
            raise ValueError(f"The sets differ in {sorted(other.keys() ^ self.tensors.keys())[:3]}.")
        for name, tensor in self.tensors.items():
            tensor.add_(other[name].to(tensor.device), alpha=factor)
        return self

    def to(self, device: torch.device | str) -> Self:
        self.tensors = {name: tensor.to(device) for name, tensor in self.tensors.items()}
        return self

    def scale(self, factor: float) -> Self:
        torch._foreach_mul_(list(self.tensors.values()), factor)
        return self

    def norm(self) -> float:
        """Over all shards, and the same on every rank."""
        norms = [torch.linalg.vector_norm(tensor, dtype=torch.float64) for tensor in self.tensors.values()]
        squared = torch.stack(norms).square().sum().to(self.ranks.device)
        return math.sqrt(float(self.ranks.sum(squared)) / self.replicas)

    def clip(self, limit: float | None) -> float:
        """Shorten to `limit`, and return the norm from before."""
        norm = self.norm()
        if limit is not None and limit < norm < math.inf:
            self.scale(limit / norm)
        return norm
