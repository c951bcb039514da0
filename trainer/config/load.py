"""Composing configs with Hydra and turning them into typed settings."""

import copy
import difflib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ValidationError

from trainer.config.identity import NEUTRAL, flattened, matches
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.storage.files import short_hash, slug

Model = TypeVar("Model", bound=BaseModel)

PATHS = ("data.path", "data.cache", "data.root", "run.dir")
MODELS = ("generator.checkpoint", "*.model", "wan")
TEXTS = (
    *(*PATHS, *MODELS, "data.*_column", "data.default_caption", "wandb.name", "wandb.group", "wandb.project"),
    *("source", "out", "prompts", "extended_prompts", "start", "videos", "sweep.dir", "slurm.time", "name"),
)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(override: str) -> str:
    """Quote a path or text that Hydra's grammar would reject or read as a list, a sweep or a number."""
    key, _, value = override.partition("=")
    already = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if not matches(key_of(key), TEXTS) or already or value in ("", "null"):
        return override
    escaped = re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), value)
    return f"{key}='{escaped}'"


def composed(name: str, overrides: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The resolved tree of conf/<name>.yaml, and the option chosen for each group."""
    with initialize_config_module("conf", version_base="1.3"):
        try:
            tree = compose(name, [quoted(override) for override in overrides], return_hydra_config=True)
            choices = dict(tree.hydra.runtime.choices)
            own = OmegaConf.masked_copy(tree, [str(key) for key in tree if key != "hydra"])
            if missing := sorted(OmegaConf.missing_keys(own)):
                raise UserError(f"Missing {', '.join(missing)}. Add {missing[0]}=... to the command.")
            resolved: Any = OmegaConf.to_container(own, resolve=True)
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(_explained(error, name, overrides)) from error
    return resolved, choices


def _explained(error: Exception, name: str, overrides: Sequence[str]) -> str:
    message = str(error).split("Config search path")[0].split("See https")[0].strip()
    if isinstance(error, MissingConfigException):
        return " ".join(message.replace("\n\t", ", ").replace(":,", ":").split())
    if unknown := re.match(r"Could not override '(.+?)'", message):
        groups = [override for override in overrides if key_of(override) == "experiment"]
        tree: Any = OmegaConf.to_container(compose(name, groups))
        return _unknown_key(unknown[1], [*flattened(tree), "experiment"])
    if "Ambiguous value" in message:
        return f"{message.splitlines()[0]}. Write a list as key=[a,b]; sweep with `python -m scripts.sweep`."
    return f"The overrides cannot be read: {message.splitlines()[0]}. Put special characters in 'quotes'."


def _unknown_key(key: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(key, known, n=1)
    return f"Unknown key {key}. " + (f"Did you mean {close[0]}?" if close else "--help lists the keys.")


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


def load_config(overrides: Sequence[str]) -> Config:
    tree, choices = composed("train", overrides)
    tree.pop("wan")  # only there to be interpolated
    named = [key_of(override) for override in overrides]
    for group in ("encoder", "judge"):
        # An experiment may tune an encoder that the command line then deselects.
        tree[group] = {
            name: spec
            for name, spec in (tree.get(group) or {}).items()
            if not isinstance(spec, dict) or "_target_" in spec or any(matches(k, [f"{group}.{name}"]) for k in named)
        }
    tree["run"]["dir"] = tree["run"]["dir"] or f"runs/{run_name(choices['experiment'], overrides)}"
    _make_absolute(tree)
    tree["data"]["cache"] = tree["data"]["cache"] or os.path.abspath(f"cache/{_cache_name(tree)}")
    return validated(Config, tree)


def run_name(experiment: str, overrides: Sequence[str]) -> str:
    last = {key_of(override): override for override in overrides}
    deciding = sorted(o for key, o in last.items() if key != "experiment" and not matches(key, NEUTRAL))
    if not deciding:
        return slug(experiment)
    return f"{slug(experiment)}-{slug(' '.join(deciding))}-{short_hash(repr(deciding), 6)}"


def _cache_name(tree: Mapping[str, Any]) -> str:
    data = tree["data"]
    selection = [value for key, value in sorted(data.items()) if not matches(f"data.{key}", NEUTRAL)]
    label = slug(Path(str(data["path"])).name, 40) if data["path"] else "shapes"
    return f"{label}-{short_hash(repr([selection, sorted(tree['video'].items())]))}"


def _make_absolute(tree: dict[str, Any]) -> None:
    """So that a stored config works from any folder. A model that is no local path is a hub id."""
    for key, value in flattened(tree).items():
        if isinstance(value, str) and value and value != "random":
            path = os.path.expanduser(value)
            if matches(key, PATHS) or (matches(key, MODELS) and os.path.exists(path)):
                _assign(tree, key, os.path.abspath(path))


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    for parent in parents:
        tree = tree[parent]
    tree[leaf] = value


def stored_config(stored: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """The config that a run or an export recorded, with `key=value` changes. Nothing in it is interpolated."""
    tree = copy.deepcopy(dict(stored))
    known = flattened(tree)
    for key, target in known.items():
        # A downloaded export must not choose what gets imported and called.
        trusted = (
            str(target).startswith(("models.", "losses.", "trainer.update.optimizers."))
            or f"{key}={target}" in overrides
        )
        if key.endswith("_target_") and not trusted:
            raise UserError(f"The stored config names outside code. If you trust it, add {key}={target}.")
    for override in overrides:
        if key_of(override) not in known:
            raise UserError(_unknown_key(key_of(override), list(known)))
        try:
            value = OverridesParser.create().parse_override(quoted(override)).value()
        except HydraException as error:
            raise UserError(f"{override} cannot be read. Put special characters in 'quotes'.") from error
        _assign(tree, key_of(override), value)
    _make_absolute(tree)
    return validated(Config, tree)
