"""The generator's further inputs for each clip. They are small, so they are read afresh while the clips are at hand."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from models.protocols import InputReader
from trainer.bank.catalogue import Clip
from trainer.bank.folder import Bank
from trainer.errors import UserError
from trainer.networks.conditions import as_track
from trainer.storage.files import atomic
from trainer.storage.tensor_files import write_tensors

Tracks = dict[str, dict[str, Tensor]]  # by input, then by clip


def read_tracks(readers: Mapping[str, InputReader], clips: Sequence[Clip], time_stride: int) -> Tracks:
    tracks: Tracks = {name: {} for name in readers}
    for (name, reader), clip in itertools.product(readers.items(), clips):
        rows, earlier = torch.as_tensor(reader(Path(clip.source), list(clip.frames))), tracks[name].values()
        track = as_track(rows.float(), time_stride) if rows.ndim and len(rows) == len(clip.frames) else None
        if track is None or not track.isfinite().all() or track.shape != next(iter(earlier), track).shape:
            raise UserError(
                f"input.{name} gave shape {list(rows.shape)} for {clip.source}. It must give a finite row for each "
                f"of the {len(clip.frames)} frames, of one size for all clips."
            )
        tracks[name][clip.id] = track
    return tracks


def stored_tracks(bank: Bank, names: Iterable[str]) -> Tracks:
    files = {name: bank.folder / "inputs" / f"{name}.safetensors" for name in names}
    for name in (name for name, file in files.items() if not file.is_file()):
        raise UserError(f"The bank {bank.folder} lacks input.{name}. Set data.path to the clips.")
    return {name: load_file(file) for name, file in files.items()}


def store_tracks(bank: Bank, tracks: Tracks) -> None:
    for name, own in tracks.items():
        with atomic(bank.folder / "inputs" / f"{name}.safetensors") as partial:
            write_tensors(partial, own)


def digest_tracks(tracks: Tracks, clips: Sequence[Clip]) -> dict[str, str]:
    stacked = {name: torch.stack([own[clip.id] for clip in clips]).numpy() for name, own in tracks.items()}
    return {f"input.{name}.model": hashlib.sha256(rows.tobytes()).hexdigest()[:16] for name, rows in stacked.items()}
