"""Which settings decide a run's result. They name its folder and guard its resumption."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from trainer.config.schema import Config

# These change memory, speed, cadence or display, never what is learned.
NEUTRAL = (
    *("run", "wandb", "checkpoint", "memory", "fsdp", "compile", "diagnostics", "hydra", "batch.micro*"),
    *("train.updates", "train.max_skips", "train.drift_tolerance", "eval.every", "eval.previews", "eval.patience"),
    *("data.cache", "data.workers", "data.memory_limit_gb", "data.verify", "adapt.eval_every", "eval.prompts"),
)
# Files may move, and the rest of `data` only selects clips, so digests of contents stand in for these.
LOCATIONS = (
    "data.path",
    "data.validation",
    "data.mix",
    "data.prompts",
    "captioner",
    "data.root",
    "data.*_column",
    "generator.checkpoint",
    "generator.key",
    "*.model",
)


def matches(key: str, patterns: tuple[str, ...] | list[str]) -> bool:
    return any(fnmatchcase(key, pattern) or fnmatchcase(key, f"{pattern}.*") for pattern in patterns)


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def deciding(tree: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that can change the result, flattened."""
    flat = {key: value for key, value in flattened(tree).items() if value is not None and not matches(key, NEUTRAL)}
    switches = {"adapt.when": "never", "captioner.enabled": False}
    idle = [switch.partition(".")[0] for switch, off in switches.items() if flat.get(switch) == off]
    return {key: value for key, value in flat.items() if key in switches or not matches(key, idle)}


def identifying(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in deciding(tree).items() if not matches(key, LOCATIONS)}


def identity(config: Config, digests: Mapping[str, str]) -> dict[str, Any]:
    return identifying(config.plain()) | {key: f"contents {digest}" for key, digest in digests.items()}


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, str]:
    """Each differing key, with both values."""
    keys = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    return {key: f"{key}: was {before.get(key)}, now {after.get(key)}" for key in keys}
