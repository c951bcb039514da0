"""Bringing the stored settings of runs, exports and checkpoints up to today's layout.

The values here are not defaults, but what a release did before it had a key. They never change. A key that is null
by default, and was so in effect, needs none.
"""

import copy
from collections.abc import Mapping
from typing import Any

from trainer.config.keys import Tree, assign, flattened, matches, section
from trainer.config.schema import VERSION
from trainer.config.stages import left_out
from trainer.errors import UserError

ADAMW = "trainer.update.optimizers.AdamW"
# Settings before version 3 do not say what the user chose. These defaults have moved since, and no others.
MOVED = (
    *("adapt", "match", "train.updates", "generator", "sampler.levels", "sampler.context_sigma", "encoder", "judge"),
    *("optimizer", "loss.by_exit", "loss.floor", "batch.gradient", "eval", "data.frame_rate", "data.cache", "wan"),
    *("prompt_encoder.model", "captioner", "data.curate", "data.keep_copies_together"),
)
LINKS = {
    "wan": ("codec.model", "text_encoder.model", "generator.checkpoint", "encoder.wan_latent.model"),
    "adapt.updates": ("adapt.optimizer.horizon",),
    "long.frames": ("eval.frames",),
}


def _fill(tree: Tree, added: Tree) -> None:
    for name, values in added.items():
        if isinstance(own := tree.setdefault(name, values), dict):
            tree[name] = own | {key: value for key, value in values.items() if key not in own}


def _to_version_2(tree: Tree) -> None:
    rates = {"lr": 2.5e-6, "schedule": "cosine", "warmup": 0, "horizon": 100, "clip": 10.0}
    optimizer = {"_target_": ADAMW, **rates, "betas": [0.0, 0.999], "eps": 1e-8, "weight_decay": 0.0}
    adapt = {"when": "never", "reach": 0.5, "updates": 100, "clips": 16, "levels": "schedule", "eval_every": 0}
    added = {
        "data": {"curate": False, "bounce": False},
        "captioner": {"enabled": False, "model": "none", "frames": 4, "instruction": "", "max_tokens": 120},
        "eval": {"frames": None},
        "batch": {"immediate": False},
        "picture": {"share": 0.0},
        "long": {"frames": None},
        "loss": {"kernel": "gaussian", "by_exit": False},
        "optimizer": {"_target_": ADAMW},
        "adapt": adapt | {"optimizer": optimizer},
    }
    _fill(tree, added)


def _to_version_3(tree: Tree) -> None:
    wan = section(tree, "codec").get("model", "Wan-AI/Wan2.1-T2V-1.3B-Diffusers")
    data = {"frame_rate": "repeat", "keep_copies_together": section(tree, "data").get("curate") is True}
    data |= dict.fromkeys(("split_by_caption", "follow_shape", "name_uncaptioned"), False)
    added = {
        "wan": wan,
        "run": {"trusted": False, "estimate": False},
        "data": data,
        "generator": {"adapter_strength": 1.0},
        "match": {"updates": None},
    }
    _fill(tree, added)
    flat = flattened(tree)
    links = [[key, source] for source, keys in LINKS.items() for key in keys if flat.get(key, "") == flat.get(source)]
    tree["origin"] = {"chosen": [key for key in flat if not matches(key, MOVED)], "choices": None, "links": links}


def _to_version_4(tree: Tree) -> None:
    dmd = {"enabled": False, "critic_lr": 4e-7, "guidance": 1.0, "negative_prompt": "", "levels": [0.02, 0.98]}
    _fill(tree, {"run": {"native_bf16": False}, "data": {"islands": False}, "controls": {"use": False}})
    _fill(tree, {"export": {"captions": 0}, "dmd": dmd | {"every": 5, "weight": 1.0}})


def _to_version_5(tree: Tree) -> None:
    _fill(tree, {"batch": {"one_pass": False}})


def _to_version_6(tree: Tree) -> None:
    """A recipe takes the place of the defaults that the clips changed."""
    original = {"samples": 1280, "steps": 50, "guidance": 5.0, "negative_prompt": "", "compared": 16}
    _fill(tree, {"export": {"file_names": False}, "memory": {"keep_graph": False}, "original": original})
    _fill(tree, {"sampler": {"early_exits": True, "start": 1.0}, "fsdp": {"sequence": 1}})
    _fill(tree, {"ema": {"bias_corrected": True}, "data": {"whole_videos": False, "declared_splits": False}})
    _fill(tree, {"eval": {"episodes": 0}})
    if section(tree, "data").get("curate") == "auto":
        assign(tree, "data.curate", "long")
    section(tree, "controls").pop("when_found", None)
    section(tree, "data").pop("when_varied", None)
    if not (section(tree, "data").get("path") or section(tree, "data").get("mix")):
        assign(tree, "origin.recipe", "shapes")
    for name, values in left_out(tree).items():
        if name != "dmd":  # the others never trained, and would now join the match stage
            for key, off in values.items():
                assign(tree, key, off)


STEPS = (_to_version_2, _to_version_3, _to_version_4, _to_version_5, _to_version_6)


def migrated(stored: Mapping[str, Any]) -> Tree:
    """Settings without a version take every step. Those only add what is lacking."""
    tree, version = copy.deepcopy(dict(stored)), stored.get("version", 1)
    if not isinstance(version, int) or not 1 <= version <= VERSION:
        raise UserError(f"The settings have version {version}, which needs a newer reelmatch. Upgrade.")
    for step in STEPS[version - 1 :]:
        step(tree)
    return tree | {"version": VERSION}
