"""The weights that scored best so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from trainer.networks.sharded import Shards


@dataclass(frozen=True)
class Record:
    score: float  # lower is better
    update: int


@dataclass
class BestState:
    record: Record | None = None
    snapshot: Shards = field(default_factory=dict)  # in host memory

    def offer(self, shards: Mapping[str, Tensor], score: float, update: int) -> bool:
        """Take a snapshot of these weights if their score is finite and the lowest yet."""
        if not math.isfinite(score) or (self.record is not None and score >= self.record.score):
            return False
        self.snapshot = {name: shard.to("cpu", copy=True) for name, shard in shards.items()}
        self.record = Record(score, update)
        return True
