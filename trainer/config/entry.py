"""The command line of train.py, on its way to `hydra.main`.

Hydra makes its output folder before the task runs, and reports a slip with a traceback. So the command is
settled once beforehand, which names the run's folder and explains any slip in one message.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hydra._internal.utils import get_args_parser
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

from trainer.config.cli import keys_and_defaults, one_message, overrides_of
from trainer.config.compose import Composition
from trainer.config.load import settled
from trainer.config.overrides import CONFIG_NAME, CONFIG_PATH, key_of, uninterpolated, written
from trainer.errors import UserError

# The run's folder has its own config.yaml and a log for each rank, which Hydra's would clash with.
QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
HELP = "hydra.help.template='groups and their options:\n\n$APP_CONFIG_GROUPS\n\n$FLAGS_HELP'"
STORED = "_stored_run"


def launchable(hydra_main: Callable[[], None]) -> Callable[..., None]:
    @functools.wraps(hydra_main)
    def main(argv: Sequence[str] | None = None) -> None:
        typed = sys.argv
        given = list(typed[1:] if argv is None else argv)
        arguments, new_folder = get_args_parser().parse_intermixed_args(given), None
        try:
            if arguments.help:
                print(sys.modules[hydra_main.__module__].__doc__, keys_and_defaults("train"), sep="\n")
                given = ["--help", HELP]
            elif not (arguments.shell_completion or arguments.hydra_help):
                with one_message():
                    given, new_folder = _for_hydra(arguments)
            sys.argv = [typed[0], *given]
            hydra_main()
        finally:
            sys.argv = typed
            HydraConfig.instance().cfg = None  # or later paths in this process would start from this command's folder
            if new_folder:  # a refused command leaves no empty folder behind
                with suppress(OSError):
                    new_folder.rmdir()

    return main


def _for_hydra(arguments: argparse.Namespace) -> tuple[list[str], Path | None]:
    """Hydra's arguments, and the run's folder if Hydra is about to make it."""
    overrides = overrides_of(arguments)
    flags = [f"--{name}={value}" for name in ("cfg", "package", "info") if (value := getattr(arguments, name))]
    if arguments.resolve and not arguments.cfg:
        raise UserError("--resolve only changes what --cfg prints. Add --cfg job.")
    flags += ["--resolve"] * arguments.resolve
    try:
        config, composition = settled(overrides)
    except UserError:
        if not flags:
            raise
        # Looking at a config that is incomplete or wrong is how one mends it.
        composition = Composition.of("train", overrides)
        composition.tree()
        return _arguments(composition, flags), None
    folder = Path(config.run.dir)
    if composition is None:
        ConfigStore.instance().store(STORED, uninterpolated(config.plain()))
        composition = Composition(STORED, [o for o in overrides if key_of(o).startswith(("hydra.job.", "hydra/"))])
    folders = {"hydra.run.dir": config.run.dir, "run.dir": config.run.dir, "data.cache": config.data.cache}
    named = [f"{key}={written(uninterpolated(value))}" for key, value in folders.items()]
    is_new = not flags and not folder.exists()
    if not flags:
        folder.mkdir(parents=True, exist_ok=True)  # here, so that a failure is one message
    return [*_arguments(composition, flags), *named], folder if is_new else None


def _arguments(composition: Composition, flags: list[str]) -> list[str]:
    primary = [f"{CONFIG_PATH}={composition.path}", f"{CONFIG_NAME}={composition.name}"]
    return [*primary, *flags, *QUIET, *composition.overrides]
