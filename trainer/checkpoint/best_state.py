"""The weights that scored best so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from trainer.networks.student import Shards


class Candidate(Protocol):
    @property
    def parameters(self) -> Mapping[str, nn.Parameter]:
        """The live parameters that the source is, or tracks."""

    def shards(self) -> Shards: ...


@dataclass(frozen=True)
class Record:
    score: float  # lower is better
    update: int
    source: str


class BestState:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.record: Record | None = None
        self.snapshot: Shards = {}
        self._candidates: dict[str, Candidate] = {}

    def register(self, name: str, source: Candidate) -> None:
        if name in self._candidates:
            raise ValueError(f"A source named '{name}' is already registered.")
        tracked = {id(parameter) for parameter in source.parameters.values()}
        for other_name, other in self._candidates.items():
            if tracked & {id(parameter) for parameter in other.parameters.values()}:
                raise ValueError(f"'{name}' and '{other_name}' track the same parameters, so the best is ambiguous.")
        self._candidates[name] = source

    def offer(self, name: str, score: float, update: int) -> bool:
        """Take a snapshot of the source if its score is finite and the lowest yet."""
        source = self._candidate(name)
        if not math.isfinite(score) or (self.record is not None and score >= self.record.score):
            return False
        self._keep(Record(score, update, name), source.shards())
        return True

    def load(self, record: Record, snapshot: Mapping[str, Tensor]) -> None:
        """Restore a snapshot, whole or not at all."""
        wanted = {name: shard.shape for name, shard in self._candidate(record.source).shards().items()}
        if wanted != {name: shard.shape for name, shard in snapshot.items()}:
            raise ValueError(f"The snapshot does not have the names and shapes of '{record.source}'.")
        self._keep(record, snapshot)

    def _keep(self, record: Record, shards: Mapping[str, Tensor]) -> None:
        self.snapshot = {name: shard.to(self.device, self.dtype, copy=True) for name, shard in shards.items()}
        self.record = record

    def _candidate(self, name: str) -> Candidate:
        if name not in self._candidates:
            raise ValueError(f"No source is named '{name}'. Registered: {', '.join(self._candidates)}.")
        return self._candidates[name]
