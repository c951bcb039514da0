"""Opening generator weights. Tensors stay memory-mapped, so a rank pays only for the rows it copies."""

import json
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from models.errors import ModelError
from models.hub import digest_files, digest_json, locate, read_config
from models.weights.names import to_diffusers

EXPORT_VERSION = 1
SETTINGS_FILE = "reelmatch.json"
SETTINGS_KEY = "reelmatch"  # the same settings inside a .pt file
BUNDLED = "bundled:"
WAN_HEAD_WIDTH = 128


@dataclass(frozen=True)
class Weights:
    tensors: Mapping[str, Tensor]  # under diffusers' names
    architecture: dict[str, Any]  # the generator's constructor arguments
    origin: str  # for messages
    files: tuple[Path, ...] = ()
    key: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # what an export says of itself

    def digest(self) -> str:
        return digest_json([digest_files(self.files), self.key, self.architecture])

    def require_fit(self, module: nn.Module) -> None:
        """Strict loading: the same names and the same shapes."""
        wanted = {name: tensor.shape for name, tensor in module.state_dict().items()}
        found = {name: tensor.shape for name, tensor in self.tensors.items()}
        faults = {
            "missing": wanted.keys() - found.keys(),
            "unexpected": found.keys() - wanted.keys(),
            "of the wrong shape": {name for name in wanted.keys() & found.keys() if wanted[name] != found[name]},
        }
        if any(faults.values()):
            listed = "; ".join(f"{len(v)} {kind}, such as {min(v)}" for kind, v in faults.items() if v)
            raise ModelError(f"{self.origin} is not a whole Wan2.1 text-to-video transformer. Tensors: {listed}.")


def open_weights(checkpoint: str, key: str | None = None) -> Weights:
    """Open a diffusers or original Wan folder, a safetensors file or a .pt file, local or on the hub."""
    path, files, content = _open(checkpoint)
    key, chosen = _choose(content, key, checkpoint)
    settings = _settings(path, content)
    config = settings.get("architecture") or (read_config(path) if (path / "config.json").is_file() else {})
    tensors = to_diffusers(chosen)
    return Weights(tensors, _architecture(tensors, config, checkpoint), checkpoint, tuple(files), key, settings)


def read_settings(checkpoint: str) -> dict[str, Any]:
    """What an export says of itself; empty for foreign weights."""
    path, _, content = _open(checkpoint)
    return _settings(path, content)


def weight_sets(checkpoint: str) -> list[str]:
    return list(_sets(_open(checkpoint)[2]))


def _open(checkpoint: str) -> tuple[Path, list[Path], dict[str, Any]]:
    if checkpoint.startswith(BUNDLED):
        checkpoint = str(Path(__file__).parents[1] / "bundled" / checkpoint.removeprefix(BUNDLED))
    path = locate(checkpoint, "transformer")
    files = _weight_files(path) if path.is_dir() else [path]
    return path, files, {name: value for file in files for name, value in _read_file(file).items()}


def _weight_files(folder: Path) -> list[Path]:
    for stem in ("diffusion_pytorch_model", "model"):
        if (index := folder / f"{stem}.safetensors.index.json").is_file():
            try:
                return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
            except (ValueError, KeyError) as error:
                raise ModelError(f"{index} is damaged. Download or export it again.") from error
        if (single := folder / f"{stem}.safetensors").is_file():
            return [single]
    found = sorted(file for file in folder.iterdir() if file.suffix in (".safetensors", ".pt", ".pth"))
    if len(found) != 1:
        names = ", ".join(file.name for file in found) or "no weight files"
        raise ModelError(f"{folder} holds {names}. Name one file, or a transformer's folder.")
    return found


def _read_file(file: Path) -> dict[str, Any]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{file} is damaged, or holds Python objects that could run code when loaded. "
            "Save only its tensors, with the program that made it."
        ) from error
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, SafetensorError) as error:
        raise ModelError(f"{file} cannot be read ({error}). Download or export it again.") from error
    if not isinstance(content, Mapping):
        raise ModelError(f"{file} holds a {type(content).__name__}, not a state dict.")
    return dict(content)


def _sets(content: dict[str, Any]) -> dict[str, Mapping[str, Tensor]]:
    def is_weight_set(value: Any) -> bool:
        return isinstance(value, Mapping) and bool(value) and all(isinstance(v, Tensor) for v in value.values())

    return {name: value for name, value in content.items() if is_weight_set(value)}


def _choose(content: dict[str, Any], key: str | None, origin: str) -> tuple[str | None, Mapping[str, Tensor]]:
    sets = _sets(content)
    if key is not None and key not in sets:
        fix = f"It holds: {', '.join(sets)}." if sets else "It holds one flat set, so leave the key unset."
        raise ModelError(f"{origin} has no weights under '{key}'. {fix}")
    if key is None and len(sets) > 1:
        raise ModelError(f"{origin} holds several weight sets: {', '.join(sets)}. Choose one with generator.key=NAME.")
    if not sets:
        return None, {name: value for name, value in content.items() if isinstance(value, Tensor)}
    key = key or next(iter(sets))
    return key, sets[key]


def _settings(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    file = path / SETTINGS_FILE
    text = file.read_bytes() if file.is_file() else content.get(SETTINGS_KEY)
    if text is None:
        return {}
    try:
        settings = dict(json.loads(text))
        version = int(settings["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"The reelmatch settings of {path} are damaged. Export it again.") from error
    if version > EXPORT_VERSION:
        raise ModelError(f"{path} is an export of format {version}, which needs a newer reelmatch. Upgrade.")
    return settings


def _architecture(tensors: Mapping[str, Tensor], config: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Shapes give everything but the head count, which is in the config or follows from Wan's head width."""
    try:
        width, channels, *patch = tensors["patch_embedding.weight"].shape
        heads = config.get("num_attention_heads") or config.get("num_heads")
        if not heads and width % WAN_HEAD_WIDTH:
            raise ModelError(f"{origin} is {width} wide, which is no multiple of 128. Give a folder with config.json.")
        heads = heads or width // WAN_HEAD_WIDTH
        return {
            "num_layers": 1 + max(int(name.split(".")[1]) for name in tensors if name.startswith("blocks.")),
            "num_attention_heads": heads,
            "attention_head_dim": width // heads,
            "ffn_dim": tensors["blocks.0.ffn.net.2.weight"].shape[1],
            "in_channels": channels,
            "out_channels": len(tensors["proj_out.weight"]) // (patch[0] * patch[1] * patch[2]),
            "patch_size": patch,
            "text_dim": tensors["condition_embedder.text_embedder.linear_1.weight"].shape[1],
            "freq_dim": tensors["condition_embedder.time_embedder.linear_1.weight"].shape[1],
            "eps": config.get("eps", 1e-6),
        }
    except (KeyError, ValueError, IndexError) as error:
        sample = next(iter(tensors), "no tensors")
        raise ModelError(f"{origin} is not a Wan2.1 transformer: it lacks {error} and starts with {sample}.") from error
