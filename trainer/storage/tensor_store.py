"""A folder of safetensors shards that maps keys to tensors, and only ever grows.

A shard is named by its checksum and appears by a rename, so readers need no lock, a killed
writer leaves nothing half done, and damage shows as a name that no longer fits.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainer.errors import UserError
from trainer.storage.files import checksum, partial_path, remove
from trainer.storage.tensor_files import write_tensors

SHARD_BYTES = 256 << 20
SHARD_ROWS = 256
SHARD_SECONDS = 60  # the most work that a kill can lose
NAME_LENGTH = 32
# Opening a small tensor costs more than a small student's work on it, so those that `get` returns stay in memory.
SMALL_BYTES, KEPT_BYTES = 64 << 10, 64 << 20


def is_intact(shard: Path) -> bool:
    return checksum(shard)[:NAME_LENGTH] == shard.stem


@contextmanager
def _mapped(shard: Path) -> Iterator[Any]:
    """Mapped only while it is read, so that the pages it touched do not stay in the process."""
    try:
        with safe_open(shard, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise UserError(f"The shard {shard} is damaged ({error}). Delete it and prepare the bank again.") from error


class TensorStore:
    def __init__(self, folder: Path, shard_bytes: int = SHARD_BYTES) -> None:
        self.folder = folder
        self.shard_bytes = shard_bytes
        self._index: dict[str, Path] | None = None
        self._pending: dict[str, Tensor] = {}
        self._flushed = time.monotonic()
        self._kept: dict[str, Tensor] = {}
        self._room = KEPT_BYTES

    def shards(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9a-f]*.safetensors"))

    @property
    def index(self) -> dict[str, Path]:
        if self._index is None:
            self._index = {}
            for shard in self.shards():
                with _mapped(shard) as file:
                    self._index |= dict.fromkeys(file.keys(), shard)
        return self._index

    def is_readable(self) -> bool:
        with suppress(UserError):
            return self.index is not None
        self.refresh()
        return False

    def refresh(self) -> None:
        """Notice what other writers added."""
        self._index, self._kept, self._room = None, {}, KEPT_BYTES

    def __contains__(self, key: str) -> bool:
        return key in self.index

    def put(self, key: str, tensor: Tensor) -> None:
        self._pending[key] = tensor.to("cpu", copy=True)
        full = len(self._pending) >= SHARD_ROWS or len(self._pending) * tensor.nbytes >= self.shard_bytes
        if full or time.monotonic() - self._flushed > SHARD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial = partial_path(self.folder)
            try:
                write_tensors(partial, self._pending)
                shard = partial.replace(self.folder / f"{checksum(partial)[:NAME_LENGTH]}.safetensors")
            finally:
                remove(partial)
            self.index.update(dict.fromkeys(self._pending, shard))
        self._pending, self._flushed = {}, time.monotonic()

    def _visit(self, keys: Sequence[str]) -> Iterator[tuple[int, Tensor]]:
        """Each key's place in `keys` and its mapped tensor, a shard at a time."""
        places = defaultdict(list)
        for place, key in enumerate(keys):
            places[self.index[key]].append(place)
        for shard, group in places.items():
            with _mapped(shard) as file:
                for place in group:
                    yield place, file.get_tensor(keys[place])

    def shape(self, key: str) -> tuple[int, ...]:
        with _mapped(self.index[key]) as file:
            return tuple(file.get_slice(key).get_shape())

    def get(self, keys: Sequence[str]) -> list[Tensor]:
        """A key that is repeated gives the same tensor each time, so do not change it in place."""
        unread = [key for key in dict.fromkeys(keys) if key not in self._kept]
        found = {unread[place]: tensor.clone() for place, tensor in self._visit(unread)}
        for key, tensor in found.items():
            if tensor.nbytes <= min(SMALL_BYTES, self._room):
                self._kept[key], self._room = tensor, self._room - tensor.nbytes
        return [found[key] if key in found else self._kept[key] for key in keys]

    def matrix(self, keys: Sequence[str], columns: slice = slice(None), dtype: torch.dtype = torch.float32) -> Tensor:
        """[keys, columns] of the flattened tensors. Other columns are never read."""
        rows = None
        for place, tensor in self._visit(keys):
            row = tensor.flatten()[columns]
            rows = torch.empty((len(keys), len(row)), dtype=dtype) if rows is None else rows
            rows[place] = row
        assert rows is not None, "no keys"
        return rows
