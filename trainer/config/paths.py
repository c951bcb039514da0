"""Where a run and its bank live, and paths that work from any folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.utils import to_absolute_path

from trainer.config.identity import NEUTRAL, flattened, matches
from trainer.config.legacy import LEGACY_VALUES
from trainer.config.overrides import MODELS, PATHS, key_of
from trainer.storage.files import short_hash, slug


def run_name(experiment: str, overrides: Sequence[str]) -> str:
    last = {key_of(override): override for override in overrides}
    deciding = sorted(o for key, o in last.items() if key != "experiment" and not matches(key, NEUTRAL))
    if not deciding:
        return slug(experiment)
    return f"{slug(experiment)}-{slug(' '.join(deciding))}-{short_hash(repr(deciding), 6)}"


def cache_name(data: Mapping[str, Any], video: Mapping[str, Any]) -> str:
    """A key at its legacy value goes unsaid, so that a released command still finds its bank."""
    said = {key: value for key, value in data.items() if (key, value) not in LEGACY_VALUES["data"].items()}
    selection = [value for key, value in sorted(said.items()) if not matches(f"data.{key}", NEUTRAL)]
    label = slug(Path(str(data["path"])).name, 40) if data["path"] else "shapes"
    return f"{label}-{short_hash(repr([selection, sorted(video.items())]))}"


def absolute(path: str) -> str:
    """From the folder where the command was typed, even after `hydra.job.chdir`."""
    return os.path.normpath(to_absolute_path(os.path.expanduser(path)))


def make_absolute(tree: dict[str, Any]) -> None:
    """So that a stored config works from any folder. A model that is no local path is a hub id."""
    for key, value in flattened(tree).items():
        is_path = isinstance(value, str) and value not in ("", "random")
        if is_path and (matches(key, PATHS) or (matches(key, MODELS) and os.path.exists(absolute(value)))):
            assign(tree, key, absolute(value))


def assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[leaf] = value
