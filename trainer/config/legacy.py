"""What the first release did where there is now a setting."""

from collections.abc import Mapping
from typing import Any

ADAMW = "trainer.update.optimizers.AdamW"

# Every key that the first release lacked, with the value that keeps its behaviour. Add each new key here.
LEGACY_VALUES: dict[str, Any] = {
    "data": {"validation": None, "mix": None, "curate": False, "bounce": False, "prompts": None},
    "captioner": {"enabled": False, "model": "none", "frames": 4, "instruction": "", "max_tokens": 120},
    "eval": {"prompts": None, "frames": None},
    "sampler": {"span": None},
    "batch": {"chunks": None, "immediate": False},
    "picture": {"share": 0.0},
    "long": {"frames": None},
    "loss": {"kernel": "gaussian", "by_exit": False},
    "optimizer": {"_target_": ADAMW},
    "reward": {},
    "adapt": {
        "when": "never",
        "reach": 0.5,
        "updates": 100,
        "clips": 16,
        "levels": "schedule",
        "eval_every": 0,
        "optimizer": {
            "_target_": ADAMW,
            "lr": 2.5e-6,
            "final_lr": None,
            "schedule": "cosine",
            "warmup": 0,
            "horizon": 100,
            "clip": 10.0,
            "betas": [0.0, 0.999],
            "eps": 1e-8,
            "weight_decay": 0.0,
        },
    },
}
# Digests that it did not take. A run without one accepts the contents that it finds, and holds to them from then on.
LATER_DIGESTS = ("codec.model", "codec.training_decoder.model", "*.code")


def completed(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Settings of any release, with the keys that they lack."""
    result = dict(tree)
    for section, values in LEGACY_VALUES.items():
        if isinstance(own := tree.get(section, {}), Mapping):
            result[section] = {**own, **{key: value for key, value in values.items() if key not in own}}
    return result
