"""Composing with Hydra, and turning the result into typed settings, with errors as one message."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from trainer.config.keys import Tree, defaults_of, flattened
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
from trainer.config.schema import Config
from trainer.errors import UserError

Model = TypeVar("Model", bound=BaseModel)

BUNDLED = "pkg://conf"
UNREADABLE = (HydraException, OmegaConfBaseException, yaml.YAMLError)


ConfigStore.instance().store("schema_defaults", defaults_of(Config))


@functools.cache
def shipped_files() -> frozenset[str]:
    """By name. Any other file in conf/ is the user's own."""
    return frozenset((files("conf") / "shipped.txt").read_text(encoding="utf-8").split())


@dataclass(frozen=True)
class Composed:
    tree: DictConfig  # unresolved, and with Hydra's own section
    own_files: list[tuple[str, Tree, list[Any]]]  # the user's: each one's name, flat values and defaults list


@dataclass(frozen=True)
class Composition:
    """All that Hydra is told."""

    name: str
    overrides: list[str]
    path: str = BUNDLED

    @classmethod
    def of(cls, overrides: Sequence[str]) -> "Composition":
        """A primary config elsewhere still finds the bundled groups and experiments."""
        path = last_text(overrides, CONFIG_PATH) or BUNDLED
        folders = search_path(overrides) if path == BUNDLED else [BUNDLED, *search_path(overrides)]
        implied = [f"{SEARCH_PATH}={written(folders)}"] if folders else []
        with explained():
            implied += chosen_values(overrides)
        own = [quoted(o) for o in overrides if key_of(o) not in (CONFIG_NAME, CONFIG_PATH, SEARCH_PATH)]
        return cls(last_text(overrides, CONFIG_NAME) or "train", implied + own, path)

    @property
    def flags(self) -> list[str]:
        return [f"{CONFIG_PATH}={self.path}", f"{CONFIG_NAME}={self.name}"]

    def compose(self) -> Composed:
        module = self.path.removeprefix("pkg://")
        initialize: Any = initialize_config_dir if module == self.path else initialize_config_module
        shared = GlobalHydra.instance()
        theirs, shared.hydra = shared.hydra, None  # a program that imports us may be a Hydra application too
        try:
            with initialize(module, job_name="train", version_base="1.3"):
                return Composed(compose(self.name, self.overrides, return_hydra_config=True), self._own_files())
        except UNREADABLE as error:
            if unknown := re.match(r"Could not override '(.+?)'", str(error)):
                known = [key for key in self._known_keys() if key != unknown[1]]
                hint = (
                    " A key of one recipe alone needs its recipe=NAME." if unknown[1].startswith("objective.") else ""
                )
                raise UserError(unknown_key(unknown[1], known) + hint) from error
            raise UserError(_explanation(error)) from error
        finally:
            GlobalHydra.instance().hydra = theirs

    def _own_files(self) -> list[tuple[str, Tree, list[Any]]]:
        """Hydra does not say which file a value came from, so its list of files is read. That is slow."""
        in_conf = sum(1 for _ in Path(str(files("conf"))).rglob("*.yaml"))
        if SEARCH_PATH not in map(key_of, self.overrides) and in_conf == len(shipped_files()):
            return []
        loader: Any = GlobalHydra.instance().config_loader()
        parsed = OverridesParser.create().parse_overrides(self.overrides)
        loader._process_config_searchpath(self.name, parsed, loader.repository)
        found = []
        for used in loader.compute_defaults_list(self.name, self.overrides, RunMode.RUN).defaults:
            name = used.config_path.removesuffix(".yaml")
            file = None if name.startswith(("hydra/", "schema_defaults")) else loader.repository.load_config(name)
            if file and (file.path != BUNDLED or name not in shipped_files()):
                values: Any = OmegaConf.to_container(file.config)
                found.append((name, flattened(values, f"{used.package}." if used.package else ""), file.defaults_list))
        return found

    def _known_keys(self) -> list[str]:
        kept = [o for o in self.overrides if key_of(o) in ("experiment", SEARCH_PATH) or group_of(o)]
        if kept == self.overrides:
            return ["experiment"]
        tree: Any = OmegaConf.to_container(replace(self, overrides=kept).compose().tree)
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
    if "Unsupported interpolation type" in message:
        return f"{message.splitlines()[0]}. If an earlier release had it, docs/changelog.md has the upgrade step."
    return f"The overrides cannot be read: {message.splitlines()[0]}. Put special characters in 'quotes'."


def resolved(tree: DictConfig | Tree) -> Tree:
    """Plain values, without Hydra's section. One that has yet to be given is MISSING."""
    with explained():
        values: Any = OmegaConf.to_container(
            _own_part(OmegaConf.create(tree) if isinstance(tree, dict) else tree), resolve=True
        )
    return values


def links_in(tree: DictConfig) -> list[tuple[str, str]]:
    """The keys that only repeat another."""
    raw: Any = OmegaConf.to_container(_own_part(tree))
    found = {key: re.fullmatch(r"\$\{(\w[\w.]*)\}", str(value)) for key, value in flattened(raw).items()}
    return [(key, source[1]) for key, source in found.items() if source]


def _own_part(tree: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(tree, [str(key) for key in tree if key != "hydra"])


def validated(model: type[Model], tree: Mapping[str, Any]) -> Model:
    _require_plain_names(tree)
    for key, value in flattened(tree).items():
        if value == MISSING:
            source = " docs/wan.md says where each recipe's weights are." if key == "generator.checkpoint" else ""
            raise UserError(f"Missing {key}. Add {key}=... to the command.{source}")
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in error.errors():
            # A union adds the name of each type it tried to the location.
            path = [str(p) for p in fault["loc"] if not re.search(r"[\[\-]|^(bool|float|int|str)$", str(p))]
            key = ".".join(path)
            if fault["type"] == "missing":
                raise UserError(f"Missing {key}. Add {key}=... to the command.") from error
            reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].lower()
            value = "" if isinstance(fault["input"], dict) else f"={fault['input']}"
            faults.setdefault(key, f"{key}{value}: {reason}")
        raise UserError("Invalid settings. " + "; ".join(faults.values()) + ".") from error


def _require_plain_names(tree: Mapping[Any, Any]) -> None:
    """With a dot in a name, two settings would have one key."""
    for name, value in tree.items():
        if "." in str(name):
            raise UserError(f"Invalid settings. The name {name} has a dot in it. Rename it.")
        if isinstance(value, Mapping):
            _require_plain_names(value)
