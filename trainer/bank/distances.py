"""All pairwise distances of a store's rows, computed and kept out of core."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from losses.kernels import squared_distances
from trainer.storage.tensor_store import TensorStore
from trainer.tracking.console import progress

DOUBLE = 8


class DistanceFile:
    """A square float64 matrix in a scratch file. It is read, not mapped, so it never counts as memory."""

    def __init__(self, scratch: BinaryIO, count: int) -> None:
        self.scratch = scratch
        self.count = count

    def read(self, start: int, stop: int) -> Tensor:
        rows = np.empty((min(stop, self.count) - start, self.count))
        self.scratch.seek(start * self.count * DOUBLE)
        self.scratch.readinto(rows.data.cast("B"))  # type: ignore[attr-defined]
        return torch.from_numpy(rows)

    def fill(self, store: TensorStore, keys: Sequence[str], centre: Tensor, rows: int) -> None:
        """Two blocks of `rows` rows are in memory at a time. Float64 keeps the result independent of `rows`."""

        def block(start: int) -> Tensor:
            return store.matrix(keys[start : start + rows], dtype=torch.float64).to(centre.device).sub_(centre)

        for start in progress(range(0, self.count, rows), "Comparing clips", -(-self.count // rows)):
            left = block(start)
            strip = torch.empty(len(left), self.count, dtype=torch.float64)
            for other in range(0, self.count, rows):
                if other < start:
                    strip[:, other : other + rows] = self.read(other, other + rows)[:, start : start + rows].T
                else:
                    strip[:, other : other + rows] = squared_distances(left, left if other == start else block(other))
            self.scratch.seek(start * self.count * DOUBLE)
            self.scratch.write(strip.clamp_min_(0).numpy().data)
            del left, strip


@dataclass(frozen=True)
class JointDistances:
    """From a range of the file's rows to its first `references` rows, with the prompts' distances added."""

    file: DistanceFile
    rows: range
    references: int
    prompts: Tensor | None = None  # scaled, float64, one for each row of the file

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> Tensor:
        rows = self.rows[span]
        strip = self.file.read(rows.start, rows.stop)[:, : self.references]
        if self.prompts is not None:
            strip += squared_distances(self.prompts[rows.start : rows.stop], self.prompts[: self.references])
        return strip.clamp_min_(0)
