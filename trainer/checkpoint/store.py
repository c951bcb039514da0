"""Checkpoints on disk: each rank's rows in safetensors files, and a JSON manifest with checksums.

A checkpoint is written under a hidden name and committed by one rename.
"""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from trainer.config.identity import identifying
from trainer.config.legacy import LEGACY_VALUES
from trainer.errors import UserError
from trainer.runtime.ranks import Ranks
from trainer.storage.files import checksum, partial_path, remove, short_hash, sync, to_json, write_json
from trainer.storage.tensor_files import write_tensors

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
NAME = re.compile(r"update_(\d+)(?:_(\d+))?")


class DamagedError(UserError):
    pass


class SaveError(UserError):
    pass


class SavedTensors(Mapping[str, Tensor]):
    """Tensors that were saved in pieces, memory-mapped and joined on access."""

    def __init__(self, files: list[Path]) -> None:
        self._pieces: dict[str, list[Tensor]] = defaultdict(list)
        for file in files:
            for name, piece in load_file(file).items():
                self._pieces[name].append(piece)

    def rows(self, name: str, rows: slice) -> Tensor:
        """Only these rows are read, however many ranks wrote them."""
        parts, start = [], 0
        for piece in self._pieces[name]:
            parts.append(piece[max(0, rows.start - start) : max(0, rows.stop - start)])
            start += len(piece)
        return torch.cat(parts)

    def shape(self, name: str) -> tuple[int, ...]:
        pieces = self._pieces[name]
        return (sum(len(piece) for piece in pieces), *pieces[0].shape[1:])

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._pieces:
            raise KeyError(name)
        return torch.cat(self._pieces[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: dict[str, Any]
    checksums: dict[str, str]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{folder} has format {manifest['format_version']} and needs a newer reelmatch. Upgrade."
                )
            if manifest["checksum"] != _seal(manifest["state"], manifest["files"]):
                raise ValueError("wrong checksum")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{folder / MANIFEST} is missing or damaged") from error
        return cls(
            folder,
            _from_version_1(manifest["state"]) if manifest["format_version"] == 1 else manifest["state"],
            manifest["files"],
        )

    def verify(self, ranks: Ranks) -> None:
        def intact(name: str) -> bool:
            return (self.folder / name).is_file() and checksum(self.folder / name) == self.checksums[name]

        own = [name for name in ranks.share(sorted(self.checksums)) if not intact(name)]
        if damaged := [name for names in ranks.gather(own) for name in names]:
            raise DamagedError(f"{self.folder / damaged[0]} is missing or damaged")

    def section(self, name: str) -> SavedTensors:
        return SavedTensors([self.folder / file for file in sorted(self.checksums) if file.startswith(f"{name}-")])


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    objectives = {"continuation": {"first_loss": state["first_continuation_loss"]}}
    return state | {"identity": identifying(LEGACY_VALUES) | state["identity"], "objectives": objectives}


def _seal(state: Any, files: Any) -> str:
    return short_hash(json.dumps([state, files], sort_keys=True), 64)


class CheckpointStore:
    def __init__(self, folder: Path, ranks: Ranks) -> None:
        self.folder = folder
        self.ranks = ranks

    def committed(self) -> list[tuple[int, int, Path]]:
        """(update, repeat, folder), oldest first."""
        found = [(NAME.fullmatch(path.name), path) for path in self.folder.glob("update_*")]
        return sorted((int(name[1]), int(name[2] or 0), path) for name, path in found if name)

    def latest(self) -> Checkpoint | None:
        """The newest intact checkpoint; None only if there never was one."""
        faults = []
        for *_, folder in reversed(self.ranks.on_main(self.committed)):
            try:
                checkpoint = Checkpoint.open(folder)
                checkpoint.verify(self.ranks)
            except DamagedError as error:
                faults.append(str(error))
                continue
            for fault in faults:
                log.warning("%s. Falling back to %s.", fault, folder.name)
            return checkpoint
        if faults:
            raise UserError(
                f"Every checkpoint is damaged: {'; '.join(faults)}. Restore one from a backup, "
                "or start over in another run.dir."
            )
        return None

    def set_aside_after(self, good: Checkpoint) -> None:
        """Hide the damaged checkpoints that `latest` passed over, so that retention never counts them."""
        folders = [folder for *_, folder in self.committed()]
        for folder in folders[folders.index(good.folder) + 1 :]:
            remove(self.folder / f".damaged_{folder.name}")
            folder.rename(self.folder / f".damaged_{folder.name}")

    def save(self, update: int, sections: Mapping[str, Mapping[str, Tensor]], state: Any, shard: int | None) -> None:
        """Every rank calls this. `shard` is its place in the row order, or None if another rank has the same rows."""
        partial = self.ranks.on_main(lambda: partial_path(self.folder))
        try:
            with self.ranks.together():
                own = {} if shard is None else _write_shard(partial, sections, shard)
            files = {name: digest for written in self.ranks.gather(own) for name, digest in written.items()}
            self.ranks.on_main(lambda: self._commit(partial, update, json.loads(to_json(state)), files))
        except (OSError, UserError) as error:
            self.ranks.on_main(lambda: remove(partial))
            raise SaveError(
                f"The checkpoint of update {update} could not be written ({error}). Earlier ones are intact. "
                f"Free space in {self.folder}."
            ) from error

    def _commit(self, partial: Path, update: int, state: Any, files: dict[str, str]) -> None:
        manifest = {"format_version": FORMAT_VERSION, "checksum": _seal(state, files), "files": files, "state": state}
        write_json(partial / MANIFEST, manifest)
        sync(partial)
        # Never replace a checkpoint: a kill between removal and rename would lose both.
        repeats = [repeat + 1 for number, repeat, _ in self.committed() if number == update]
        partial.rename(self.folder / (f"update_{update:06d}" + (f"_{max(repeats)}" if repeats else "")))
        sync(self.folder)

    def prune(self, keep: int, best_update: int | None) -> None:
        newest = {update: folder for update, _, folder in self.committed()}
        kept = {newest[update] for update in [*sorted(newest)[-keep:], best_update] if update in newest}
        for *_, folder in self.committed():
            if folder not in kept:
                remove(folder.rename(partial_path(self.folder)))


def _write_shard(folder: Path, sections: Mapping[str, Mapping[str, Tensor]], shard: int) -> dict[str, str]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for name, tensors in sections.items():
        file = folder / f"{name}-{shard:05d}.safetensors"
        write_tensors(file, tensors)
        files[file.name] = checksum(file)
    return files
