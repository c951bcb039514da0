"""Instantiating `_target_` entries, with their arguments checked against the class's signature."""

import difflib
import importlib
import inspect
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from torch import nn

from models.hub import digest_files
from trainer.config.keys import matches
from trainer.errors import UserError

OWN_CODE = ("models.", "losses.", "trainer.")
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


@dataclass(frozen=True)
class Part:
    """A class with its typed arguments."""

    key: str
    cls: Any
    arguments: dict[str, Any]

    def build(self, *first: Any) -> Any:
        try:
            return self.cls(*first, **self.arguments)
        except ValueError as error:
            raise UserError(f"{self.key}: {error}.") from error


def resolve(key: str, target: str, arguments: Mapping[str, Any], given: int = 0) -> Part:
    """Nothing is built or downloaded. The first arguments may be `given` by the trainer."""
    cls = find_class(key, target)
    declared = (
        [] if cls.__init__ in (object.__init__, nn.Module.__init__) else inspect.signature(cls).parameters.values()
    )
    parameters = {p.name: p for p in list(declared)[given:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    typed = dict(arguments)
    if is_bundled(target) and not given:
        require_sane(key, arguments)
    for argument, value in arguments.items():
        if argument in parameters:
            typed[argument] = _typed(f"{key}.{argument}", parameters[argument].annotation, cls, value)
        elif not any(p.kind is p.VAR_KEYWORD for p in declared):
            close = difflib.get_close_matches(argument, parameters, n=1) or list(parameters) or ["no arguments"]
            raise UserError(f"Unknown key {key}.{argument}. {cls.__name__} takes {', '.join(close)}.")
    if missing := [p.name for p in parameters.values() if p.default is p.empty and p.name not in typed]:
        raise UserError(f"Missing {key}.{missing[0]}, which {cls.__name__} needs.")
    return Part(key, cls, typed)


def require_sane(key: str, value: Any) -> None:
    """Limits for the numbers that reach our classes, and the libraries' behind them, without a schema."""
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else (("", item) for item in value):
            require_sane(f"{key}.{name}".rstrip("."), item)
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
        is_model = inspect.isclass(hint) and issubclass(hint, BaseModel)  # which has a config of its own
        adapter = TypeAdapter(hint, config=None if is_model else ConfigDict(arbitrary_types_allowed=True))
    except (NameError, PydanticUserError):  # imported only for type checkers, or not a type that can be checked
        return value
    if isinstance(value, bool) and hint in (int, float):
        raise UserError(f"Invalid settings. {key}={value}: a number is needed.")
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise UserError(f"Invalid settings. {key}={value}: {error.errors()[0]['msg'].lower()}.") from error


def code_digest(key: str, target: str) -> str:
    """Of the files that define a user's class and its bases, leaving out ours and installed libraries'."""
    cls, installed = find_class(key, target), sysconfig.get_path("purelib")
    bases = [base for base in cls.__mro__[1:] if not is_bundled(f"{base.__module__}.")]
    own, *inherited = (getattr(inspect.getmodule(c), "__file__", None) for c in (cls, *bases))
    theirs = [f for f in inherited if f and not f.startswith((installed, sysconfig.get_path("stdlib")))]
    return digest_files(Path(file) for file in dict.fromkeys([own, *theirs]) if file)
