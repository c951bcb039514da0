"""What every command shares: Hydra-style arguments, --help, and errors as one message."""

import argparse
import functools
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import yaml

from models.errors import ModelError
from trainer.config.load import Model, composed, key_of, load_config, validated
from trainer.errors import ReportedError, UserError

USAGE_ERROR = 2
INTERRUPTED = 130


def command(root: str) -> Callable[[Callable[[list[str]], None]], Callable[..., None]]:
    """Make a function of the overrides into a command whose keys are in conf/<root>.yaml."""

    def decorate(run: Callable[[list[str]], None]) -> Callable[..., None]:
        @functools.wraps(run)
        def main(argv: Sequence[str] | None = None) -> None:
            if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may be ASCII, and captions are not
                sys.stdout.reconfigure(errors="backslashreplace")
            try:
                run(_overrides(root, sys.modules[run.__module__].__doc__, argv))
            except (UserError, ModelError, OSError) as error:
                # Every rank finds a bad config; one message is enough.
                if not isinstance(error, ReportedError) and os.environ.get("LOCAL_RANK", "0") == "0":
                    print(f"error: {error}", file=sys.stderr, flush=True)
                raise SystemExit(USAGE_ERROR) from None
            except KeyboardInterrupt:
                raise SystemExit(INTERRUPTED) from None

        return main

    return decorate


def _overrides(root: str, description: str | None, argv: Sequence[str] | None) -> list[str]:
    defaults = (files("conf") / f"{root}.yaml").read_text(encoding="utf-8")
    parser = argparse.ArgumentParser(
        description=description,
        epilog=f"keys and defaults:\n\n{defaults}".replace("%", "%%"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--config-dir", "-cd", help="a folder with your own experiment/, encoder/, ... files")
    parser.add_argument("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)
    if root == "train":
        parser.add_argument("--cfg", "-c", choices=["job"], help="print the resolved config and exit")
    arguments = parser.parse_intermixed_args(argv)
    overrides = list(arguments.overrides)
    if arguments.multirun and root != "sweep":
        raise UserError("Each trial needs a launch of its own. Give the same overrides to `python -m scripts.sweep`.")
    if bare := [override for override in overrides if "=" not in override and not override.startswith("~")]:
        raise UserError(f"'{bare[0]}' is not of the form key=value. Quote a value that has spaces.")
    if arguments.config_dir:
        overrides.append(f"hydra.searchpath=['file://{Path(arguments.config_dir).resolve()}']")
    if getattr(arguments, "cfg", None):
        print(yaml.safe_dump(load_config(overrides).plain(), sort_keys=False, allow_unicode=True), end="")
        raise SystemExit(0)
    return overrides


def options(root: str, model: type[Model], overrides: Sequence[str]) -> tuple[Model, list[str]]:
    """A command's own settings, and the remaining overrides, which are for the training config."""
    own = [override for override in overrides if key_of(override).split(".")[0] in model.model_fields]
    return only_options(root, model, own), [override for override in overrides if override not in own]


def only_options(root: str, model: type[Model], overrides: Sequence[str]) -> Model:
    return validated(model, composed(root, overrides)[0])
