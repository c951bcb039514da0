"""Local paths kept out of exports. An export names each by a token, which only this user's machine can look up."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer.config.identity import flattened
from trainer.storage.files import short_hash, write_text

TOKEN = "local:"


def _register() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "reelmatch", "places")


def _mapped(tree: Any, change: Callable[[str], str]) -> Any:
    if isinstance(tree, Mapping):
        return {key: _mapped(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_mapped(value, change) for value in tree]
    return change(tree) if isinstance(tree, str) else copy.copy(tree)


def _token(path: str) -> str:
    return TOKEN + short_hash(path, 16)


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    def hidden(value: str) -> str:
        if not os.path.isabs(value):
            return value
        file = _register() / _token(value).removeprefix(TOKEN)
        with suppress(OSError):  # without a home to write in, the paths are asked for when the export is opened
            if not file.exists():
                write_text(file, value)
        return _token(value)

    return _mapped(config, hidden)


def with_paths(config: Mapping[str, Any], run_config: Mapping[str, Any]) -> dict[str, Any]:
    """From the config of the run around the export, or the register. A model that is in neither keeps its token."""
    known: dict[str, str] = {}
    _mapped(run_config, lambda value: known.setdefault(_token(value), value))

    def found(value: str) -> str:
        name = value.removeprefix(TOKEN)
        if name != value and value not in known and name.isalnum() and (_register() / name).is_file():
            return (_register() / name).read_text(encoding="utf-8")
        return known.get(value, value)

    tree = _mapped(config, found)
    for section, values in tree.items():
        for key in [key for key, value in values.items() if TOKEN in str(value)] if section in ("data", "eval") else []:
            values[key] = "cache/of_an_export" if key == "cache" else None
    return tree


def unknown_models(config: Mapping[str, Any]) -> list[str]:
    return [key for key, value in flattened(config).items() if key.endswith(".model") and str(value).startswith(TOKEN)]
