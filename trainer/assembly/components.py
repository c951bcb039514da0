"""Instantiating `_target_` entries, with their arguments checked against the class's signature."""

import difflib
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from trainer.config.schema import Component, Config
from trainer.errors import UserError


def resolve(key: str, target: str, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class and its typed arguments. Nothing is built or downloaded."""
    module, _, name = target.rpartition(".")
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}._target_={target} cannot be imported ({error}).") from error
    # A stored config could otherwise reach any callable that one of our modules imports.
    own = target.split(".")[0] in ("models", "losses")
    if not inspect.isclass(cls) or (own and cls.__module__ != module):
        raise UserError(f"{key}._target_={target} is not a class defined in {module}.")
    parameters = inspect.signature(cls).parameters
    typed = {}
    for argument, value in arguments.items():
        if argument not in parameters:
            close = difflib.get_close_matches(argument, parameters, n=1) or list(parameters)
            raise UserError(f"Unknown key {key}.{argument}. {name} takes {', '.join(close)}.")
        typed[argument] = _typed(f"{key}.{argument}", parameters[argument].annotation, value)
    if missing := [p.name for p in parameters.values() if p.default is p.empty and p.name not in typed]:
        raise UserError(f"Missing {key}.{missing[0]}, which {name} needs.")
    return cls, typed


def _typed(key: str, annotation: Any, value: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return value
    try:
        return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True)).validate_python(value)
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


def check_components(config: Config) -> None:
    """So that a slip in the last model's settings does not wait for the first to load."""
    components: dict[str, Component | None] = {
        "loss": config.loss,
        "codec": config.codec,
        "codec.training_decoder": config.codec.training_decoder,
        "text_encoder": config.text_encoder,
        "prompt_encoder": config.prompt_encoder,
        **{f"encoder.{name}": encoder for name, encoder in config.encoder.items()},
        **{f"judge.{name}": encoder for name, encoder in config.judge.items()},
    }
    for key, component in components.items():
        if component is not None:
            resolve(key, component.target, component.arguments)
    instantiate("loss", config.loss)
    latent_size(config)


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
