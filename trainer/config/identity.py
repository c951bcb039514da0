"""Which settings decide a run's result. They guard its resumption."""

from collections.abc import Mapping
from typing import Any

from trainer.config.keys import CONTENTS, FREE, flattened, matches
from trainer.config.schema import has


def deciding(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that can change the result, flattened."""
    flat = {key: value for key, value in flattened(tree).items() if value is not None and not has(key, FREE)}
    switches = {"adapt.when": "never", "captioner.enabled": False, "dmd.enabled": False}
    idle = [switch.partition(".")[0] for switch, off in switches.items() if flat.get(switch) == off]
    return {key: value for key, value in flat.items() if key in switches or not matches(key, idle)}


def identifying(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in deciding(tree).items() if not has(key, CONTENTS)}


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, str]:
    """Each differing key, with both values."""
    keys = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    return {key: f"{key}: was {before.get(key)}, now {after.get(key)}" for key in keys}
