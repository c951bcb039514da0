"""Composing with Hydra, and turning the result into typed settings, with errors as one message."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from trainer.config.identity import flattened
from trainer.config.overrides import (
    CONFIG_NAME,
    CONFIG_PATH,
    SEARCH_PATH,
    chosen_values,
    group_of,
    key_of,
    last_text,
    quoted,
    search_path,
    unknown_key,
    written,
)
from trainer.errors import UserError

Model = TypeVar("Model", bound=BaseModel)

BUNDLED = "pkg://conf"
UNREADABLE = (HydraException, OmegaConfBaseException, yaml.YAMLError)


def _if_set(*values: Any) -> Any:
    """`${if_set:a,b,yes,no}`, with any number of values before the last two."""
    chosen = values[-2 if any(one is not None for one in values[:-2]) else -1]
    return OmegaConf.create(chosen) if isinstance(chosen, list) else chosen


OmegaConf.register_new_resolver("if_set", _if_set, replace=True)


@dataclass(frozen=True)
class Composition:
    """All that Hydra is told."""

    name: str
    overrides: list[str]
    path: str = BUNDLED

    @classmethod
    def of(cls, name: str, overrides: Sequence[str], path: str = BUNDLED, choices_win: bool = True) -> "Composition":
        """A primary config elsewhere still finds the bundled groups and experiments."""
        path = last_text(overrides, CONFIG_PATH) or path
        folders = [BUNDLED] * (path != BUNDLED) + search_path(overrides)
        own = [quoted(o) for o in overrides if key_of(o) not in (CONFIG_NAME, CONFIG_PATH, SEARCH_PATH)]
        implied = [f"{SEARCH_PATH}={written(folders)}"] * bool(folders)
        with explained():
            implied += chosen_values(overrides) if choices_win else []
        return cls(last_text(overrides, CONFIG_NAME) or name, implied + own, path)

    def tree(self) -> DictConfig:
        """Unresolved, and with Hydra's own section."""
        module = self.path.removeprefix("pkg://")
        initialize: Any = initialize_config_dir if module == self.path else initialize_config_module
        shared = GlobalHydra.instance()
        theirs, shared.hydra = shared.hydra, None  # a program that imports us may be a Hydra application too
        try:
            with initialize(module, job_name="train", version_base="1.3"):
                return compose(self.name, self.overrides, return_hydra_config=True)
        except UNREADABLE as error:
            if unknown := re.match(r"Could not override '(.+?)'", str(error)):
                known = [key for key in self._known_keys() if key != unknown[1]]
                raise UserError(unknown_key(unknown[1], known)) from error
            raise UserError(_explanation(error)) from error
        finally:
            GlobalHydra.instance().hydra = theirs

    def _known_keys(self) -> list[str]:
        kept = [o for o in self.overrides if key_of(o) in ("experiment", SEARCH_PATH) or group_of(o)]
        tree: Any = OmegaConf.to_container(replace(self, overrides=kept).tree()) if kept != self.overrides else {}
        return [*(key for key in flattened(tree) if not key.startswith("hydra.")), "experiment"]


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise UserError(_explanation(error)) from error


def _explanation(error: Exception) -> str:
    message = str(error).split("Config search path")[0].split("See https")[0].strip() or str(error.__cause__)
    if isinstance(error, MissingConfigException):
        return " ".join(message.replace("\n\t", ", ").replace(":,", ":").split())
    if isinstance(error, yaml.YAMLError):
        return f"A config file is not valid YAML: {' '.join(message.split())}"
    if "Ambiguous value" in message:
        return f"{message.splitlines()[0]}. Write a list as key=[a,b]; sweep with `python -m scripts.sweep`."
    return f"The overrides cannot be read: {message.splitlines()[0]}. Put special characters in 'quotes'."


def resolved(tree: DictConfig) -> dict[str, Any]:
    """Plain values, without Hydra's section."""
    own = OmegaConf.masked_copy(tree, [str(key) for key in tree if key != "hydra"])
    with explained():
        if missing := sorted(OmegaConf.missing_keys(own)):
            raise UserError(f"Missing {', '.join(missing)}. Add {missing[0]}=... to the command.")
        values: Any = OmegaConf.to_container(own, resolve=True)
    return values


def validated(model: type[Model], tree: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            # A union adds the name of each type it tried to the location.
            path = [str(p) for p in fault["loc"] if not re.search(r"[\[\-]|^(bool|float|int|str)$", str(p))]
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].lower()
            value = "" if isinstance(fault["input"], dict) else f"={fault['input']}"
            faults.setdefault(".".join(path), f"{'.'.join(path)}{value}: {reason}")
        raise UserError("Invalid settings. " + "; ".join(faults.values()) + ".") from error
