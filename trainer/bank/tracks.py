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
from trainer.config.compose import validated
from trainer.config.schema import Signal
from trainer.errors import UserError
from trainer.networks.conditions import as_track
from trainer.storage.files import atomic, read_json, write_json
from trainer.storage.tensor_files import write_tensors

Tracks = dict[str, dict[str, Tensor]]  # by input, then by clip
SIGNALS = "inputs/controls.json"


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


def stored_tracks(bank: Bank, names: Iterable[str], clips: Sequence[Clip]) -> Tracks:
    files = {name: bank.folder / "inputs" / f"{name}.safetensors" for name in names}
    tracks = {name: load_file(file) if file.is_file() else {} for name, file in files.items()}
    for name in (name for name, own in tracks.items() if any(clip.id not in own for clip in clips)):
        raise UserError(f"The bank {bank.folder} lacks input.{name}. Set data.path to the clips.")
    return tracks


def stored_signals(bank: Bank) -> list[Signal] | None:
    """Those by which the bank's controls are scaled."""
    file = bank.folder / SIGNALS
    return [validated(Signal, one) for one in read_json(file)["signals"]] if file.is_file() else None


def store_tracks(bank: Bank, tracks: Tracks, signals: Sequence[Signal] | None) -> None:
    if signals and signals != stored_signals(bank):
        write_json(bank.folder / SIGNALS, {"signals": [one.model_dump() for one in signals]})
    for name, own in tracks.items():
        with atomic(bank.folder / "inputs" / f"{name}.safetensors") as partial:
            write_tensors(partial, own)


def digest_tracks(tracks: Mapping[str, Mapping[str, Tensor]], clips: Sequence[Clip]) -> dict[str, str]:
    stacked = {name: torch.stack([own[clip.id] for clip in clips]).numpy() for name, own in tracks.items()}
    return {f"input.{name}.model": hashlib.sha256(rows.tobytes()).hexdigest()[:16] for name, rows in stacked.items()}
