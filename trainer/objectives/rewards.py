"""Rewards: each adds -weight times its mean over the update's videos to the loss."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from trainer.networks.conditions import Condition
from trainer.update.objective import Context, Metrics, Scoring, VideoObjective


class Rewards(VideoObjective):
    def __init__(self, context: Context, weights: Mapping[str, float]) -> None:
        self.ranks, self.weights = context.ranks, {f"reward/{name}": weight for name, weight in weights.items()}
        self.entries = list(self.weights)

    @contextmanager
    def scoring(self, update: int, conditions: Sequence[Condition], metrics: Metrics) -> Iterator[dict[str, Scoring]]:
        def score(entry: str, rows: Tensor, selected: Sequence[int], positions: Sequence[int] | None = None) -> Tensor:
            # One rank holds the only column, and the others none.
            metrics[entry] = float(self.ranks.sum(rows.sum(dtype=torch.float64))) / len(rows)
            metrics["loss"] = metrics.get("loss", 0.0) - self.weights[entry] * metrics[entry]
            return rows.new_full((len(selected), rows.shape[1]), -self.weights[entry] / len(rows))

        yield {entry: partial(score, entry) for entry in self.entries}
