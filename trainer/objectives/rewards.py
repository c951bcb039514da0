"""Rewards: each adds -weight times its mean over the update's videos to the loss."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trainer.networks.conditions import Condition
from trainer.runtime.ranks import Ranks
from trainer.update.gradcache import Scoring
from trainer.update.objective import Metrics


@dataclass(frozen=True)
class Rewards:
    weights: Mapping[str, float]  # by entry, which is `reward/<name>`
    ranks: Ranks

    @property
    def entries(self) -> Collection[str]:
        return self.weights

    @contextmanager
    def scoring(self, update: int, conditions: Sequence[Condition], metrics: Metrics) -> Iterator[dict[str, Scoring]]:
        def score(entry: str, rows: Tensor, selected: Tensor, positions: Sequence[int] | None = None) -> Tensor:
            # One rank holds the only column, and the others none.
            metrics[entry] = float(self.ranks.sum(rows.sum(dtype=torch.float64))) / len(rows)
            metrics["loss"] = metrics.get("loss", 0.0) - self.weights[entry] * metrics[entry]
            return torch.full_like(rows[selected], -self.weights[entry] / len(rows))

        yield {entry: partial(score, entry) for entry in self.entries}
