"""Exports: plain safetensors that open without this project."""

from dataclasses import replace
from pathlib import Path

import torch

from models.generators.causal_wan import CausalWan
from models.lora import ADAPTER_FILE, adapter_tensors, is_adapter
from models.weights.read import SETTINGS_FILE, weight_sets
from models.weights.write import WAN_CLASS, write_diffusers, write_self_forcing
from trainer.assembly.components import find_class
from trainer.assembly.student import fitted_generator
from trainer.checkpoint.store import Checkpoint
from trainer.config.commands import Export
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.export.sources import FILE_KEYS, Source, checkpoint_weights, trained_section
from trainer.runtime.precision import master_dtype
from trainer.storage.files import atomic
from trainer.storage.tensor_files import write_tensors

KINDS = ("last", "ema", "best")
CHECKPOINT_SECTIONS = 5  # weights, two moments, EMA and best state


def disk_needed(config: Config, trainable: int, parameters: int) -> int:
    """Bytes for the kept checkpoints, the best one, one being written, and the exports."""
    checkpoints = (config.checkpoint.keep + 2) * CHECKPOINT_SECTIONS * trainable
    return master_dtype(config.precision.generator).itemsize * (checkpoints + len(KINDS) * parameters)


def export_run(checkpoint: Checkpoint, config: Config, folder: Path) -> None:
    """Streams from the checkpoint's files, so no rank gathers the model."""
    for kind in KINDS:
        with atomic(folder / kind) as partial:
            write_diffusers(checkpoint_weights(checkpoint, kind, config), partial, class_name=_class_name(config))


def export_source(source: Source, options: Export) -> None:
    out, form = Path(options.out), options.format
    dtype = getattr(torch, options.dtype) if options.dtype else None
    _require_free(out, form, options.overwrite)
    if form == "self_forcing" and _class_name(source.config) != WAN_CLASS:
        raise UserError(f"Self Forcing cannot load a {_class_name(source.config)}. Use format=diffusers.")
    with atomic(out) as partial:
        if form == "adapter":
            _write_adapter(source, partial, dtype)
            return
        sources = _both_sets(source) if form == "self_forcing" else [source]
        weights = [one.weights() for one in sources]
        for one in weights:
            fitted_generator(source.config, one)  # refuses an incomplete set
        if form == "diffusers":
            write_diffusers(weights[0], partial, dtype, class_name=_class_name(source.config))
        else:
            write_self_forcing(weights[0], weights[-1], partial, dtype)


def _class_name(config: Config) -> str:
    cls = find_class("generator", config.generator.target)
    return WAN_CLASS if cls is CausalWan else cls.__name__


def _both_sets(source: Source) -> list[Source]:
    """The last weights and their EMA, unless the user chose one set for both."""
    has_both = source.run.exists or set(FILE_KEYS.values()) <= set(weight_sets(source.name))
    if source.kind or source.key or not has_both:
        return [source]
    return [replace(source, kind="last"), replace(source, kind="ema")]


def _write_adapter(source: Source, folder: Path, dtype: torch.dtype | None) -> None:
    if not source.run.exists or source.config.lora.rank is None or source.kind == "initial":
        raise UserError("format=adapter needs the folder of a run that trained with lora.rank.")
    trained = trained_section(source.checkpoint(), source.kind or "best")
    if not all(map(is_adapter, trained)):
        raise UserError(
            "This run trained other parameters beside its adapter. Use format=diffusers, which merges them."
        )
    folder.mkdir()
    tensors = adapter_tensors(trained, source.config.lora.scale)
    write_tensors(folder / ADAPTER_FILE, {name: tensor.to(dtype or tensor.dtype) for name, tensor in tensors.items()})


def _require_free(out: Path, form: str, overwrite: bool) -> None:
    if not out.exists() or (form != "self_forcing" and out.is_dir() and not any(out.iterdir())):
        return
    is_export = (out / SETTINGS_FILE).exists() or (out / ADAPTER_FILE).exists()
    if not (out.is_file() if form == "self_forcing" else is_export):
        raise UserError(f"{out} exists and is not an earlier export of this kind. Choose another out=.")
    if not overwrite:
        raise UserError(f"{out} exists. Choose another out=, or add overwrite=true.")
