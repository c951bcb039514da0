"""The settings that a run or an export recorded, with the command line's changes."""

import copy
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from trainer.config.compose import Composition, resolved, validated
from trainer.config.identity import flattened, matches
from trainer.config.legacy import completed
from trainer.config.overrides import SEARCH_PATH, SOME_OF, chosen_values, group_of, key_of, unknown_key, value_of
from trainer.config.paths import assign, make_absolute
from trainer.config.schema import Config
from trainer.errors import UserError

OWN_CODE = ("models.", "losses.", "trainer.update.optimizers.")


def stored_config(stored: Mapping[str, Any], overrides: Sequence[str], builds: Sequence[str] = ("*",)) -> Config:
    """Nothing in `stored` is interpolated. `builds` names the sections whose classes the command will import."""
    tree = copy.deepcopy(completed(stored))
    inherited = {key: value for key, value in flattened(tree).items() if key.endswith("._target_")}
    named = _choose_groups(tree, overrides)
    for override in overrides:
        if not group_of(override) and key_of(override) not in (SEARCH_PATH, "wan"):
            named |= _apply(tree, override)
    # A downloaded export must not choose what gets imported and called.
    outside = [
        f"{key}={target}"
        for key, target in flattened(tree).items()
        if key in inherited.keys() - named and matches(key, [*builds]) and not str(target).startswith(OWN_CODE)
    ]
    if outside:
        raise UserError(f"The stored config names outside code. If you trust it, add {' '.join(outside)}")
    make_absolute(tree)
    return validated(Config, tree)


def _apply(tree: dict[str, Any], override: str) -> set[str]:
    """Returns the keys that it set."""
    key, known = key_of(override), list(flattened(tree))
    if override.startswith("~") and any(matches(name, [key]) for name in known):
        parent, _, leaf = key.rpartition(".")
        del _section(tree, parent)[leaf]
        return set()
    changes = {key: None} if override.startswith("~") else flattened({key: value_of(override)})
    for name, value in changes.items():
        if name not in known and not override.startswith("+"):
            raise UserError(unknown_key(name, known))
        assign(tree, name, value)
    return set(changes)


def _choose_groups(tree: dict[str, Any], overrides: Sequence[str]) -> set[str]:
    """Swap in the chosen options. The run's own values stay wherever an option's file is silent."""
    choices = [(override, place) for override in overrides if (place := group_of(override))]
    context = [override for override in overrides if key_of(override) in (SEARCH_PATH, "wan")]
    named = set()
    for override, (group, package) in choices:
        if override.startswith("~"):
            assign(tree, package, {})
            continue
        choice = override.lstrip("+")
        fresh = Composition.of("train", ["~experiment", *context, choice, "generator.checkpoint=random"]).tree()
        offered, present = _section(resolved(fresh), package), _section(tree, package)
        said = {key_of(o).removeprefix(f"{package}.").split(".")[0] for o in chosen_values([*context, choice])}
        taken = {key: value for key, value in offered.items() if key not in present or key in {*said, "_target_"}}
        kept = (
            present
            if group in SOME_OF and override.startswith("+")
            else {k: present[k] for k in offered if k in present}
        )
        assign(tree, package, kept | taken)
        named |= set(flattened(taken, f"{package}."))
    return named


def _section(tree: dict[str, Any], key: str) -> dict[str, Any]:
    return reduce(lambda section, name: section.get(name) or {}, filter(None, key.split(".")), tree)
