"""Exports: plain safetensors that open without this project."""

from dataclasses import replace
from pathlib import Path

import torch

from models.errors import ModelError
from models.generators.causal_wan import CausalWan
from models.lora import ADAPTER_FILE, adapter_tensors, is_adapter
from models.weights.read import read_settings, weight_sets
from models.weights.write import (
    DIFFUSERS_FILES,
    WAN_CLASS,
    write_comfyui,
    write_comfyui_lora,
    write_diffusers,
    write_self_forcing,
)
from trainer.assembly.components import find_class
from trainer.assembly.generator import fitted_generator
from trainer.checkpoint.store import Checkpoint
from trainer.config.commands import Export
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.export.card import write_card
from trainer.inference.sources import FILE_KEYS, Source, checkpoint_weights, trained_section
from trainer.storage.files import atomic, remove_abandoned, replacing_files
from trainer.storage.tensor_files import write_tensors

KINDS = ("last", "ema", "best")
ONE_FILE = {"self_forcing": "Self Forcing", "comfyui": "ComfyUI", "comfyui_lora": "ComfyUI"}  # and who reads it


def export_run(checkpoint: Checkpoint, config: Config, folder: Path) -> None:
    """Streams from the checkpoint's files, so no rank gathers the model."""
    for kind in KINDS:
        with replacing_files(folder / kind, DIFFUSERS_FILES) as partial:
            write_diffusers(checkpoint_weights(checkpoint, kind, config), partial, class_name=_class_name(config))
        write_card(folder / kind, None)


def export_source(source: Source, options: Export) -> None:
    out, form = Path(options.out), options.format
    dtype = getattr(torch, options.dtype) if options.dtype else None
    _require_free(out, form, options.overwrite)
    if form in ONE_FILE and _class_name(source.config) != WAN_CLASS:
        raise UserError(f"{ONE_FILE[form]} cannot load a {_class_name(source.config)}. Use format=diffusers.")
    if form.startswith("comfyui") and out.suffix != ".safetensors":
        raise UserError(f"ComfyUI would take {out} for a pickle. Give out= a name that ends in .safetensors.")
    for folder in (out, out.resolve().parent):
        remove_abandoned(folder)
    own = DIFFUSERS_FILES if form == "diffusers" else [ADAPTER_FILE]
    with atomic(out) if form in ONE_FILE else replacing_files(out, own) as partial:
        if form == "adapter":
            write_tensors(partial / ADAPTER_FILE, _adapter(source, dtype))
        elif form == "comfyui_lora":
            write_comfyui_lora(_adapter(source, dtype), partial)
        else:
            weights = [one.weights() for one in (_both_sets(source) if form == "self_forcing" else [source])]
            for one in weights:
                fitted_generator(source.config, one)  # refuses an incomplete set
            if form == "diffusers":
                write_diffusers(weights[0], partial, dtype, class_name=_class_name(source.config))
            elif form == "comfyui":
                write_comfyui(weights[0], partial, dtype)
            else:
                write_self_forcing(weights[0], weights[-1], partial, dtype)
    if form == "diffusers":
        write_card(out, source.summary())


def _class_name(config: Config) -> str:
    cls = find_class("generator", config.generator.target)
    return WAN_CLASS if cls is CausalWan else cls.__name__


def _both_sets(source: Source) -> list[Source]:
    """The last weights and their EMA, unless the user chose one set for both."""
    has_both = source.run.exists or set(FILE_KEYS.values()) <= set(weight_sets(source.name))
    if source.kind or source.key or not has_both:
        return [source]
    return [replace(source, kind="last"), replace(source, kind="ema")]


def _adapter(source: Source, dtype: torch.dtype | None) -> dict[str, torch.Tensor]:
    if not source.run.exists or source.config.lora.rank is None or source.kind == "initial":
        raise UserError("An export of the adapter alone needs the folder of a run that trained with lora.rank.")
    trained = trained_section(source.checkpoint(), source.kind or "best")
    if not all(map(is_adapter, trained)):
        raise UserError(
            "This run trained other parameters beside its adapter. Use format=diffusers, which merges them."
        )
    tensors = adapter_tensors(trained, source.config.lora.scale)
    return {name: tensor.to(dtype or tensor.dtype) for name, tensor in tensors.items()}


def _require_free(out: Path, form: str, overwrite: bool) -> None:
    """Only an earlier export is ever replaced, and only on request. Other files in its folder stay."""
    if not out.exists():
        return
    if form in ONE_FILE:
        ours = out.is_file() and _is_our_file(out)
    else:
        names = DIFFUSERS_FILES if form == "diffusers" else [ADAPTER_FILE]
        if out.is_dir() and not any(file for name in names for file in out.glob(name)):
            return
        ours = (out / names[0]).is_file()
    if not ours:
        raise UserError(f"{out} exists and is not an earlier export of this kind. Choose another out=.")
    if not overwrite:
        raise UserError(f"{out} exists. Choose another out=, or add overwrite=true.")


def _is_our_file(file: Path) -> bool:
    try:
        return bool(read_settings(str(file)))
    except ModelError:
        return False
