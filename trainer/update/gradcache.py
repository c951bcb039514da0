"""The fresh-video GradCache: collect features, finalize the loss, replay, then commit or discard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from trainer.errors import NonFiniteError, UserError
from trainer.networks.features import Features
from trainer.runtime.ranks import Ranks
from trainer.update.objective import Scoring

State = TypeVar("State")


class CacheError(UserError):
    pass


@dataclass(frozen=True)
class Replayable(Generic[State]):
    """A microbatch of this rank's selected videos."""

    ids: list[int]
    recording: State
    features: Features  # from the first pass
    cotangents: Features  # true ones: d loss / d features
    factor: float

    def replay_cotangents(self) -> Features:
        return {entry: self.factor * cotangent for entry, cotangent in self.cotangents.items()}


class GradCache(Generic[State]):
    """Serves one update. `ids` are this rank's videos in the order they will arrive; `selected` is global."""

    def __init__(self, ranks: Ranks, population: int, ids: Sequence[int], selected: Sequence[int]) -> None:
        self.ranks = ranks
        self.population = population
        self.ids = list(ids)
        self.selected = set(selected)
        self._count = 0
        self._rows: Features = {}
        self._recordings: list[tuple[slice, State]] = []
        self._result: list[Replayable[State]] | None = None
        self._closed = False

    def add(self, ids: Sequence[int], features: Mapping[str, Tensor], recording: State | None = None) -> None:
        """Copy in a microbatch. Selected videos come with what replay needs. A refusal changes nothing."""
        span = slice(self._count, self._count + len(ids))
        self._check(list(ids), span, features, recording is not None)
        rows = self._rows or {
            entry: f.new_empty((len(self.ids), *f.shape[1:]), dtype=torch.promote_types(f.dtype, torch.float32))
            for entry, f in features.items()
        }
        for entry, tensor in features.items():
            rows[entry][span] = tensor.detach()
        self._rows, self._count = rows, span.stop
        if recording is not None:
            self._recordings.append((span, recording))

    def _check(self, ids: list[int], span: slice, features: Mapping[str, Tensor], has_recording: bool) -> None:
        if self._closed or self._result is not None:
            raise CacheError("The GradCache takes no more videos after finalize.")
        if span.stop > len(self.ids):
            raise CacheError(f"The GradCache overflows: {span.stop} videos on a rank that expects {len(self.ids)}.")
        if ids != self.ids[span]:
            raise CacheError(f"Misaligned sample ids: got {ids}, expected {self.ids[span]}.")
        if not features or any(len(tensor) != len(ids) for tensor in features.values()):
            raise CacheError(f"Every entry needs one row of features for each of the {len(ids)} ids.")
        if self._rows and _shapes(features) != _shapes(self._rows):
            raise CacheError(f"The feature shapes changed from {_shapes(self._rows)} to {_shapes(features)}.")
        if any((position in self.selected) != has_recording for position in ids):
            raise CacheError(f"Replay state must come with the selected videos and only with them; got ids {ids}.")

    def finalize(self, scorings: Mapping[str, Scoring]) -> list[Replayable[State]]:
        """Score all videos, and return this rank's selected ones. A second call returns the same result."""
        if self._closed:
            raise CacheError("This GradCache's update is over.")
        if self._result is None:
            self._result = self._finalize(scorings, self._agree())
        return self._result

    def _agree(self) -> list[list[int]]:
        """Every rank's ids, or the same error on every rank."""
        broken = [entry for entry, rows in self._rows.items() if not _finite(rows[: self._count])]
        reports = self.ranks.gather((self.ids[: self._count], len(self.ids), _shapes(self._rows), broken))
        for rank, (ids, expected, shapes, _) in enumerate(reports):
            if len(ids) != expected or expected * self.ranks.size != self.population:
                raise CacheError(f"The GradCache of rank {rank} is underfilled: {len(ids)} of {expected} videos.")
            if shapes != reports[0][2]:
                raise CacheError(f"Rank {rank} has features {shapes}, but rank 0 has {reports[0][2]}.")
        if sorted(position for report in reports for position in report[0]) != list(range(self.population)):
            raise CacheError(f"The ranks' sample ids do not cover 0 to {self.population - 1} once each.")
        for rank, (*_, broken) in enumerate(reports):
            if broken:
                raise NonFiniteError(f"the {broken[0]} features on rank {rank} are not finite")
        return [report[0] for report in reports]

    def _finalize(self, scorings: Mapping[str, Scoring], ids_by_rank: list[list[int]]) -> list[Replayable[State]]:
        ranks = self.ranks
        arrival = [position for ids in ids_by_rank for position in ids]
        order = None if arrival == sorted(arrival) else torch.tensor(arrival).argsort().to(ranks.device)
        chosen = [[position for position in ids if position in self.selected] for ids in ids_by_rank]
        selected = [position for ids in chosen for position in ids]

        cotangents = {}
        for entry, rows in self._rows.items():
            columns = ranks.to_columns(rows.flatten(1))
            columns = columns if order is None else columns[order]
            parts = scorings[entry](columns, selected).split([len(ids) for ids in chosen])
            cotangents[entry] = ranks.to_rows(parts, rows[0].numel()).view(-1, *rows.shape[1:])
            del columns, parts

        # B/b makes the subset's gradient unbiased.
        factor = self.population / len(self.selected)
        sizes = [span.stop - span.start for span, _ in self._recordings]
        pieces = {entry: cotangent.split(sizes) for entry, cotangent in cotangents.items()}
        return [
            Replayable(
                self.ids[span],
                recording,
                {entry: rows[span] for entry, rows in self._rows.items()},
                {entry: piece[index] for entry, piece in pieces.items()},
                factor,
            )
            for index, (span, recording) in enumerate(self._recordings)
        ]

    def commit(self) -> None:
        """End an update whose optimizer step is done."""
        if self._result is None:
            raise CacheError("Only a finalized GradCache can be committed.")
        self.discard()

    def discard(self) -> None:
        """End the update. No video outlives it, even in a result that a caller still holds."""
        if self._result is not None:
            self._result.clear()
        self._rows, self._recordings, self._result, self._closed = {}, [], None, True


def _shapes(features: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {entry: tuple(tensor.shape[1:]) for entry, tensor in features.items()}


def _finite(rows: Tensor) -> bool:
    """The extremes are finite only if everything is, and finding them allocates nothing."""
    return not rows.numel() or bool(torch.stack(rows.aminmax()).isfinite().all())
