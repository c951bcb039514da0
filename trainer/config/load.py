"""From a command line to the settings of a training run. Hydra composes once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from trainer.config.compose import Composed, Composition, explained, links_in, resolved
from trainer.config.keys import assign, flattened, matches, section
from trainer.config.migrations import migrated
from trainer.config.overrides import (
    CONFIG_NAME,
    CONFIG_PATH,
    SOME_OF,
    chosen_values,
    group_of,
    is_plain,
    key_of,
    last_text,
    value_of,
    values_of,
)
from trainer.config.paths import absolute, make_absolute, run_folder
from trainer.config.schema import Config
from trainer.config.stored import continued, finished, option_overrides, stored_config
from trainer.config.trust import is_at_home, run_settings
from trainer.errors import UserError
from trainer.storage.files import short_hash
from trainer.storage.run_folder import RunFolder, require_contained

HYDRA_DEFAULT_DIR = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"


def load_config(overrides: Sequence[str]) -> Config:
    return settled(overrides)[0]


def is_trusted(overrides: Sequence[str]) -> bool:
    return any(values_of(o).get("run.trusted") is True for o in overrides if key_of(o) in ("run", "run.trusted"))


def names_a_run(overrides: Sequence[str]) -> bool:
    return any(last_text(overrides, key) not in (None, "null") for key in ("resume", "fork"))


def settled(overrides: Sequence[str]) -> tuple[Config, Composed]:
    if names_a_run(overrides):
        return _of_a_run(overrides)
    composition = Composition.of("train", with_recipe(overrides))
    composed = composition.compose()
    label = composed.tree.hydra.runtime.choices.get("experiment") if composition.name == "train" else None
    automatic = run_folder(label or Path(composition.name).stem, overrides)
    today = _values(composed, overrides, automatic)
    folder = RunFolder(
        Path(section(today, "run").get("dir", automatic) if isinstance(today["run"], dict) else automatic)
    )
    if not folder.has_trained:
        config = finished(today, ["*"], [], ["*"], {})
        if folder.exists and not config.run.trusted:
            require_contained(folder.path, own_folders=is_at_home(folder))
        return config, composed
    stored, doubtful = run_settings(folder, today["run"].get("trusted") is True)
    is_automatic = str(folder.path) == automatic
    unrecorded = [] if is_automatic else _of_options(overrides, stored, today)
    return continued(stored, doubtful, today, unrecorded, is_automatic), composed


def with_recipe(overrides: Sequence[str]) -> Sequence[str]:
    """Clips without an experiment get the recipe for footage, unless the command has a run of the demo already."""
    if any(key_of(o) in ("experiment", CONFIG_NAME, CONFIG_PATH) for o in overrides):
        return overrides
    typed = {
        key: value
        for o in overrides
        if key_of(o).split(".")[0] in ("data", "run") and is_plain(o)
        for key, value in values_of(o).items()
    }
    if not (typed.get("data.path") or typed.get("data.mix")):
        return overrides
    named = typed.get("run.dir") or value_of(f"run.dir={last_text(overrides, 'hydra.run.dir') or 'null'}")
    earlier = RunFolder(Path(absolute(str(named)) if named else run_folder("demo", overrides)))
    is_demo = earlier.has_trained and "conditional" not in section(earlier.config(), "objective")
    return overrides if is_demo else ["experiment=footage", *overrides]


def _of_a_run(overrides: Sequence[str]) -> tuple[Config, Composed]:
    """For `resume=RUN` and `fork=RUN@STAGE`."""
    resume, fork = (value_of(f"{key}={last_text(overrides, key) or 'null'}") for key in ("resume", "fork"))
    changes = [o for o in overrides if key_of(o) not in ("resume", "fork")]
    run, _, stage = str(fork).rpartition("@") if fork else (str(resume), "", "")
    if fork and (resume or not run or not stage):
        raise UserError("fork= takes a run and one of its stages, as in fork=runs/demo@adapt, and no resume=.")
    folder = source = RunFolder(Path(absolute(run)))
    if not source.exists:
        raise UserError(f"{run} is not the folder of a run: it has no config.yaml.")
    fixed = ("experiment", "effort", "hydra.run.dir", *["run.dir"] * (not fork))
    if clash := next((o for o in changes if key_of(o) in fixed), None):
        raise UserError(f"resume= and fork= go on under the run's own settings. Leave out {clash}.")
    if fork:
        own = value_of(f"run.dir={last_text(changes, 'run.dir') or 'null'}")
        label = f"{source.path.name[:30]}-{short_hash(source.path.name, 4)}-{stage}"
        folder = RunFolder(Path(absolute(own) if own else run_folder(label, changes)))
        if folder == source:
            raise UserError("A fork needs a folder of its own. Choose another run.dir.")
    stored, doubtful = run_settings(folder if folder.has_trained else source, is_trusted(changes))
    if fork and not folder.has_trained:
        assign(stored, "wandb.name", None)
    composed = Composition.of("train", option_overrides(changes)).compose()
    changes = [o for o in changes if key_of(o) != "run.dir"]
    assign(stored, "run.dir", str(folder.path))
    config = stored_config(stored, changes, ["*"], doubtful, resolved(composed.tree))
    return config.model_copy(update={"fork": (str(source.path), stage) if fork else None}), composed


def _of_options(overrides: Sequence[str], stored: dict[str, Any], today: dict[str, Any]) -> list[str]:
    """The keys that the chosen options themselves decide."""
    keys = [key_of(override) for override in chosen_values(overrides)]
    for group, package in filter(None, map(group_of, overrides)):
        members = section(stored, package).keys() ^ section(today, package).keys() if group in SOME_OF else ()
        keys += [f"{package}.{name}" for name in members]
    return keys


def set_folder(tree: DictConfig, folder: object) -> None:
    """The run's folder is Hydra's output folder."""
    escaped = re.sub(r"(\\*)\$\{", lambda found: 2 * found[1] + "\\${", absolute(str(folder)))
    with read_write(tree.hydra):
        tree.hydra.run.dir = tree.hydra.runtime.output_dir = escaped


def _values(composed: Composed, overrides: Sequence[str], automatic: str) -> dict[str, Any]:
    """What the command composes to today, with its folder and its origin."""
    tree = composed.tree
    hydras: Any = OmegaConf.to_container(tree.hydra.run)
    is_named = last_text(overrides, "hydra.run.dir") or hydras["dir"] != HYDRA_DEFAULT_DIR
    with explained(), _as_current(tree):
        set_folder(tree, tree.hydra.run.dir if is_named else automatic)
        if own := OmegaConf.select(tree, "run.dir"):
            if is_named and absolute(str(own)) != tree.hydra.run.dir:
                raise UserError("run.dir and hydra.run.dir name different folders. Give only one of them.")
            set_folder(tree, own)
        values, folder = migrated(resolved(tree)), tree.hydra.run.dir
    if any([values.pop("resume", None), values.pop("fork", None)]):
        raise UserError("resume= and fork= belong on the command line, not in a config file.")
    typed = {key for override in filter(is_plain, overrides) for key in values_of(override)} - {"resume", "fork"}
    for group in ("encoder", "judge", "reward"):
        # An experiment may tune an encoder that the command line then deselects.
        if isinstance(specs := values.get(group) or {}, dict):
            idle = [name for name, spec in specs.items() if isinstance(spec, dict) and "_target_" not in spec]
            dropped = [name for name in idle if not any(matches(key, [f"{group}.{name}"]) for key in typed)]
            values[group] = {name: spec for name, spec in specs.items() if name not in dropped}
    if isinstance(values.get("run"), dict):
        values["run"]["dir"] = folder
    make_absolute(values)
    choices = sorted(o for o in overrides if not is_plain(o) and not key_of(o).startswith(("hydra", "--")))
    choices += [short_hash(text) for text in composed.own_choices]
    links = [link for link in links_in(tree) if link[0] in flattened(values)]
    return values | {"origin": {"chosen": sorted(typed | composed.own_keys), "choices": choices, "links": links}}


@contextmanager
def _as_current(tree: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` resolve, as it does inside `hydra.main`."""
    current = HydraConfig.instance()
    before, current.cfg = current.cfg, tree  # type: ignore[assignment]
    try:
        yield
    finally:
        current.cfg = before
