"""Instantiating `_target_` entries, with their arguments checked against the class's signature."""

import difflib
import importlib
import inspect
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from torch import nn

from models.hub import digest_files
from trainer.config.identity import matches
from trainer.config.schema import Component, Config
from trainer.config.stored import OWN_CODE
from trainer.errors import UserError
from trainer.update.optimizers import Optimizer

LIMITS = {"*.num_*layers": (1, 1000), "*.num_*heads": (1, 1000), "*_dim": (1, 65_536), "*.size": (1, 8192)}


def find_class(key: str, target: str) -> Any:
    module, _, name = target.rpartition(".")
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"{key}._target_={target} cannot be imported ({error}). It takes the form module.Class, "
            "and the folder of a file of your own must be on PYTHONPATH."
        ) from error
    # A stored config could otherwise reach any callable that one of our modules imports.
    if not inspect.isclass(cls) or (is_bundled(target) and cls.__module__ != module):
        raise UserError(f"{key}._target_={target} is not a class defined in {module}.")
    return cls


def is_bundled(target: str) -> bool:
    return target.startswith(OWN_CODE)


def resolve(key: str, target: str, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class and its typed arguments. Nothing is built or downloaded."""
    cls = find_class(key, target)
    declared = (
        [] if cls.__init__ in (object.__init__, nn.Module.__init__) else inspect.signature(cls).parameters.values()
    )
    parameters = {p.name: p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    typed = dict(arguments)
    if is_bundled(target):
        _require_sane(key, arguments)
    for argument, value in arguments.items():
        if argument in parameters:
            typed[argument] = _typed(f"{key}.{argument}", parameters[argument].annotation, cls, value)
        elif not any(p.kind is p.VAR_KEYWORD for p in declared):
            close = difflib.get_close_matches(argument, parameters, n=1) or list(parameters) or ["no arguments"]
            raise UserError(f"Unknown key {key}.{argument}. {cls.__name__} takes {', '.join(close)}.")
    if missing := [p.name for p in parameters.values() if p.default is p.empty and p.name not in typed]:
        raise UserError(f"Missing {key}.{missing[0]}, which {cls.__name__} needs.")
    return cls, typed


def _require_sane(key: str, value: Any) -> None:
    """Limits for the numbers that reach our classes, and the libraries' behind them, without a schema."""
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else (("", item) for item in value):
            _require_sane(f"{key}.{name}".rstrip("."), item)
    elif isinstance(value, int | float):
        least, most = next((limits for pattern, limits in LIMITS.items() if matches(key, [pattern])), (-1e6, 1e6))
        if not least <= value <= most:
            raise UserError(f"Invalid settings. {key}={value}: it must be between {least:g} and {most:g}.")


def _typed(key: str, annotation: Any, cls: Any, value: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return value
    try:
        # A string, as under `from __future__ import annotations`, is looked up where it was written.
        holder = SimpleNamespace(__annotations__={"value": annotation})
        hint = get_type_hints(holder, getattr(cls.__init__, "__globals__", {}), include_extras=True)["value"]
        adapter = TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
    except (NameError, PydanticUserError):  # imported only for type checkers, or not a type that can be checked
        return value
    if isinstance(value, bool) and hint in (int, float):
        raise UserError(f"Invalid settings. {key}={value}: a number is needed.")
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise UserError(f"Invalid settings. {key}={value}: {error.errors()[0]['msg'].lower()}.") from error


def construct(key: str, target: str, arguments: Mapping[str, Any]) -> Any:
    cls, typed = resolve(key, target, arguments)
    try:
        return cls(**typed)
    except ValueError as error:
        raise UserError(f"{key}: {error}.") from error


def instantiate(key: str, component: Component) -> Any:
    return construct(key, component.target, component.arguments)


def components(config: Config) -> dict[str, Component]:
    """By key, all that is built from a `_target_` and its arguments. The generator's come from its weights."""
    found: dict[str, Component | None] = {
        "loss": config.loss,
        "optimizer": config.optimizer,
        "adapt.optimizer": None if config.adapt.when == "never" else config.adapt.optimizer,
        "codec": config.codec,
        "codec.training_decoder": config.codec.training_decoder,
        "text_encoder": config.text_encoder,
        "prompt_encoder": config.prompt_encoder,
        **{f"encoder.{name}": encoder for name, encoder in config.encoder.items()},
        **{f"judge.{name}": encoder for name, encoder in config.judge.items()},
        **{f"reward.{name}": reward for name, reward in config.reward.items()},
    }
    return {key: component for key, component in found.items() if component is not None}


def check_components(config: Config, builds: Sequence[str] = ("*",)) -> None:
    """So that a slip in the last model's settings does not wait for the first to load."""
    for key, component in components(config).items():
        if not matches(key, [*builds]):
            continue
        if key.endswith("optimizer") and not issubclass(find_class(key, component.target), Optimizer):
            raise UserError(
                f"{key}._target_={component.target} lacks `new_moments` and `step`. torch's own optimizers cannot "
                "be resharded here: choose optimizer=adamw or muon, or follow trainer.update.optimizers.Optimizer."
            )
        resolve(key, component.target, component.arguments)
        if key == "loss":
            instantiate(key, component)
    if is_bundled(config.generator.target):
        _require_sane("generator.architecture", config.generator.architecture)
    latent_size(config)
    if config.picture.share and matches("generator", [*builds]):
        generator = find_class("generator", config.generator.target)
        if not getattr(generator, "takes_frame_timesteps", False):
            raise UserError(
                f"picture.share needs a timestep for each frame. Once {generator.__name__} accepts [batch, frames] "
                "timesteps, give it `takes_frame_timesteps = True`."
            )


def code_digest(key: str, target: str) -> str:
    """Of the files that define a user's class and its bases, leaving out ours and installed libraries'."""
    cls, installed = find_class(key, target), sysconfig.get_path("purelib")
    bases = [base for base in cls.__mro__[1:] if not is_bundled(f"{base.__module__}.")]
    own, *inherited = (getattr(inspect.getmodule(c), "__file__", None) for c in (cls, *bases))
    theirs = [f for f in inherited if f and not f.startswith((installed, sysconfig.get_path("stdlib")))]
    return digest_files(Path(file) for file in dict.fromkeys([own, *theirs]) if file)


def code_digests(config: Config, builds: Sequence[str] = ("*",)) -> dict[str, str]:
    targets = {"generator": config.generator.target} | {key: c.target for key, c in components(config).items()}
    return {
        f"{key}.code": code_digest(key, target)
        for key, target in targets.items()
        if matches(key, [*builds]) and not is_bundled(target)
    }


def latent_size(config: Config) -> tuple[int, int, int]:
    """Latent frames, rows and columns."""
    codec, video = resolve("codec", config.codec.target, config.codec.arguments)[0], config.video
    time, space, chunk = codec.time_stride, codec.space_stride, config.sampler.chunk_frames
    frames = 1 + (video.frames - 1) // time
    if (video.frames - 1) % time or frames % chunk:
        valid = [1 + (chunk * count - 1) * time for count in (max(1, frames // chunk), max(1, frames // chunk) + 1)]
        raise UserError(
            f"video.frames={video.frames} is not a whole number of chunks of {chunk} latent frames. "
            f"Use {valid[0]} or {valid[1]}."
        )
    if video.height % space or video.width % space:
        raise UserError(f"video.height and video.width must be multiples of {space} for this codec.")
    return frames, video.height // space, video.width // space


def last_window(config: Config, frames: int | None) -> int:
    """The latent frame, at a chunk's start, where the last window of a video of `frames` begins."""
    stride = resolve("codec", config.codec.target, config.codec.arguments)[0].time_stride
    spare = ((frames or config.video.frames) - config.video.frames) // stride
    return max(0, spare - spare % config.sampler.chunk_frames)
