"""The command line of train.py: Hydra's own flags and reports, and the run as a Hydra job."""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import hydra
import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from trainer.config.cli import keys_and_defaults, one_message, overrides_of
from trainer.config.compose import BUNDLED, Composition
from trainer.config.keys import section
from trainer.config.load import load_config, names_a_run, set_folder, settled, with_recipe
from trainer.config.overrides import CONFIG_NAME, CONFIG_PATH, written
from trainer.config.schema import Config
from trainer.config.stored import option_overrides
from trainer.errors import UserError
from trainer.storage.run_folder import RunFolder

HELP = "hydra.help.template='groups and their options:\n\n$APP_CONFIG_GROUPS\n\n$FLAGS_HELP'"


def training_command(task: Callable[[Config], None]) -> Callable[..., None]:
    @functools.wraps(task)
    def main(argv: Sequence[str] | None = None) -> None:
        given = list(sys.argv[1:] if argv is None else argv)
        arguments = get_args_parser().parse_intermixed_args(given)
        if arguments.help:
            print(sys.modules[task.__module__].__doc__, keys_and_defaults("train"), sep="\n")
            _ask_hydra(["--help", HELP])
        elif arguments.shell_completion or arguments.hydra_help:
            _ask_hydra(given)
        else:
            with one_message():
                _run(task, arguments)

    return main


def _run(task: Callable[[Config], None], arguments: argparse.Namespace) -> None:
    overrides = overrides_of(arguments)
    if arguments.resolve and not arguments.cfg:
        raise UserError("--resolve only changes what --cfg prints. Add --cfg job.")
    if arguments.cfg or arguments.info:
        _report(overrides, arguments)
        return
    config, composed = settled(overrides)
    tree, folder = composed.tree, Path(config.run.dir)
    is_new, callbacks = not folder.exists(), Callbacks(tree)
    set_folder(tree, folder)
    tree.hydra.output_subdir = None  # the run's folder has its own config.yaml and logs
    try:
        callbacks.on_run_start(config=tree, config_name=tree.hydra.job.config_name)
        context = HydraContext(composed.loader, callbacks)
        job = run_job(lambda _: task(config), tree, "hydra.run.dir", None, context, configure_logging=False)
        callbacks.on_run_end(config=tree, config_name=tree.hydra.job.config_name, job_return=job)
        if isinstance(job._return_value, Exception):  # the public property would print a line of Hydra's first
            raise job._return_value
    finally:
        with suppress(OSError):  # a refused command leaves no empty folder behind
            if is_new:
                folder.rmdir()


def _report(overrides: list[str], arguments: argparse.Namespace) -> None:
    """A run's settings are shown as they will hold. Any others by Hydra, even if incomplete or wrong."""
    config = None
    with suppress(*[UserError] * (not names_a_run(overrides))):
        config = load_config(overrides)
    if config and arguments.cfg == "job" and (names_a_run(overrides) or RunFolder(Path(config.run.dir)).has_trained):
        print(yaml.safe_dump(section(config.plain(), arguments.package or ""), sort_keys=False), end="")
        return
    composition = Composition.of(
        "train", option_overrides(overrides) if names_a_run(overrides) else with_recipe(overrides)
    )
    composition.compose()  # so that a slip is one message
    flags = [f"--{name}={value}" for name in ("cfg", "package", "info") if (value := getattr(arguments, name))]
    places = (
        {"hydra.run.dir": config.run.dir, "run.dir": config.run.dir, "data.cache": config.data.cache} if config else {}
    )
    primary = [f"{CONFIG_PATH}={composition.path}", f"{CONFIG_NAME}={composition.name}"]
    named = [f"{key}={written(value)}" for key, value in places.items() if "${" not in value]
    _ask_hydra([*primary, *flags, *["--resolve"] * arguments.resolve, *composition.overrides, *named])


def _ask_hydra(arguments: list[str]) -> None:
    typed, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        hydra.main(config_path=BUNDLED, config_name="train", version_base="1.3")(_nothing)()
    finally:
        sys.argv, HydraConfig.instance().cfg = typed, None


def _nothing(_: DictConfig) -> None:
    """Hydra's reports run no task."""
