"""From a command line to the settings of a training run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from trainer.config.compose import Composition, explained, resolved, validated
from trainer.config.identity import deciding, differences, matches
from trainer.config.legacy import completed
from trainer.config.overrides import CONFIG_NAME, CONFIG_PATH, key_of, last_text, uninterpolated, value_of
from trainer.config.paths import absolute, bank_folder, make_absolute, moved_homes, relocated, run_folder
from trainer.config.schema import Config
from trainer.config.stored import stored_config
from trainer.errors import UserError
from trainer.storage.run_folder import RunFolder

HYDRA_DEFAULT_DIR = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"
RELEASE_1 = "pkg://trainer.config.release_1"


def load_config(overrides: Sequence[str]) -> Config:
    return settled(overrides)[0]


def settled(overrides: Sequence[str]) -> tuple[Config, Composition | None]:
    """The settings, and the composition that gives them unless they are an earlier run's."""
    if (run := last_text(overrides, "resume")) not in (None, "null"):
        return _resumed(str(value_of(f"resume={run}") or ""), [o for o in overrides if key_of(o) != "resume"]), None
    composition = Composition.of("train", overrides)
    try:
        config = _composed(composition, overrides)
    except UserError:
        # The first release may have accepted this command. Then it is good for the run that it made.
        if (released := _as_released(overrides)) and _changes(released) == 0:
            return released, None
        raise
    # A run of the first release goes on as that release read the command, if that is nearer to what it stored.
    if (changes := _changes(config)) and (released := _as_released(overrides)):
        then = _changes(released)
        if then is not None and then < changes:
            return released, None
    return config, composition


def _resumed(run: str, overrides: list[str]) -> Config:
    folder = RunFolder(Path(absolute(run)))
    if not run or not folder.exists:
        raise UserError(f"resume={run} is not the folder of a run: it has no config.yaml.")
    if clash := next((o for o in overrides if key_of(o) in ("run.dir", "hydra.run.dir", "experiment")), None):
        raise UserError(f"resume= goes on in the run's own folder and on its own settings. Leave out {clash}.")
    stored = relocated(folder.config(), folder.path)
    stored["run"] = stored.get("run", {}) | {"dir": str(folder.path), "allow_changes": False}
    return stored_config(stored, [o for o in overrides if not key_of(o).startswith("hydra.") or "searchpath" in o])


def _as_released(overrides: Sequence[str]) -> Config | None:
    if not (last_text(overrides, CONFIG_PATH) or last_text(overrides, CONFIG_NAME)):
        with suppress(UserError):  # a command that the release did not have
            return _composed(Composition.of("released", overrides, RELEASE_1, choices_win=False), overrides)
    return None


def _changes(config: Config) -> int | None:
    """How many settings differ from those of the run in its folder; None if there is no such run to read."""
    folder = RunFolder(Path(config.run.dir))
    with suppress(UserError, OSError):
        stored = completed(relocated(folder.config(), folder.path))
        return len(differences(deciding(stored), deciding(config.plain())))
    return None


def _composed(composition: Composition, overrides: Sequence[str]) -> Config:
    tree = composition.tree()
    is_named = last_text(overrides, "hydra.run.dir") or OmegaConf.to_container(tree.hydra.run) != {
        "dir": HYDRA_DEFAULT_DIR
    }

    def set_folder(folder: object) -> None:
        with read_write(tree.hydra):
            tree.hydra.run.dir = tree.hydra.runtime.output_dir = uninterpolated(absolute(str(folder)))

    with explained(), _as_current(tree):
        label = tree.hydra.runtime.choices.get("experiment") if composition.name in ("train", "released") else None
        set_folder(tree.hydra.run.dir if is_named else run_folder(label or Path(composition.name).stem, overrides))
        if own := OmegaConf.select(tree, "run.dir"):
            if is_named and absolute(str(own)) != tree.hydra.run.dir:
                raise UserError("run.dir and hydra.run.dir name different folders. Give only one of them.")
            set_folder(own)
        return config_of(tree)


@contextmanager
def _as_current(tree: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` resolve, as it does inside `hydra.main`."""
    current = HydraConfig.instance()
    before, current.cfg = current.cfg, tree  # type: ignore[assignment]
    try:
        yield
    finally:
        current.cfg = before


def config_of(tree: DictConfig) -> Config:
    """The typed settings of what Hydra composed. The run's folder is Hydra's output folder."""
    values, hydra = completed(resolved(tree)), HydraConfig.get()
    values.pop("wan", None)  # only there to be interpolated
    if values.pop("resume", None) is not None:
        raise UserError("resume= belongs on the command line, not in a config file.")
    named = [key_of(override) for override in hydra.overrides.task]
    for group in ("encoder", "judge", "reward"):
        # An experiment may tune an encoder that the command line then deselects.
        if isinstance(specs := values.get(group) or {}, dict):
            values[group] = {
                name: spec
                for name, spec in specs.items()
                if not isinstance(spec, dict)
                or "_target_" in spec
                or any(matches(k, [f"{group}.{name}"]) for k in named)
            }
    make_absolute(values)
    run, data, video = (values.get(key) for key in ("run", "data", "video"))
    if isinstance(run, dict) and isinstance(data, dict) and isinstance(video, dict) and "path" in data:
        run["dir"] = hydra.runtime.output_dir
        data["cache"] = data.get("cache") or bank_folder(data, video, _earlier_homes(run["dir"]))
    return validated(Config, values)


def _earlier_homes(folder: str) -> list[str]:
    """Where the project was when the run in this folder last trained."""
    with suppress(UserError, OSError, KeyError, TypeError):
        return [str(moved_homes(RunFolder(Path(folder)).config()["run"]["dir"], folder)[0])]
    return []
