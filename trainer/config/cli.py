"""What every command shares: Hydra-style arguments, --help, and errors as one message."""

import argparse
import functools
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import yaml

from models.errors import ModelError
from trainer.config.compose import Composition, Model, resolved, validated
from trainer.config.keys import matches
from trainer.config.load import load_config
from trainer.config.manual import as_text
from trainer.config.overrides import CONFIG_NAME, CONFIG_PATH, FILES, SEARCH_PATH, key_of, quoted, written
from trainer.config.schema import Config
from trainer.errors import ReportedError, UserError

USAGE_ERROR = 2
INTERRUPTED = 130
GRACE_SECONDS = 10


@contextmanager
def one_message() -> Iterator[None]:
    """End with the message of an error that the user can fix, and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may be ASCII, and captions are not
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except ReportedError:
        raise SystemExit(USAGE_ERROR) from None
    except (UserError, ModelError, OSError) as error:
        where = ""
        if os.environ.get("LOCAL_RANK", "0") != "0":
            # If the node's first rank has the same error, it speaks, and the launcher ends this one while it waits.
            time.sleep(GRACE_SECONDS)
            where = f" on rank {os.environ.get('RANK')}"
        print(f"error{where}: {error}", file=sys.stderr, flush=True)
        raise SystemExit(USAGE_ERROR) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None


def command(root: str) -> Callable[[Callable[[list[str]], None]], Callable[..., None]]:
    """Make a function of the overrides into a command whose keys are in conf/<root>.yaml."""

    def decorate(run: Callable[[list[str]], None]) -> Callable[..., None]:
        @functools.wraps(run)
        def main(argv: Sequence[str] | None = None) -> None:
            with one_message():
                run(_parse(root, sys.modules[run.__module__].__doc__, argv))

        return main

    return decorate


def keys_and_defaults(root: str) -> str:
    if root == "train":
        return "keys, with the demo's values:\n" + as_text(load_config(["run.dir=runs/NAME"]))
    return "keys and defaults:\n\n" + (files("conf") / f"{root}.yaml").read_text(encoding="utf-8")


def _parse(root: str, description: str | None, argv: Sequence[str] | None) -> list[str]:
    parser = argparse.ArgumentParser(
        description=description,
        epilog=keys_and_defaults(root).replace("%", "%%") if {"-h", "--help"} & set(argv or sys.argv) else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--config-dir", "-cd", help="a folder with your own experiment/, encoder/, ... files")
    parser.add_argument("--config-path", "-cp", help="as for train.py: the folder of your own primary config")
    parser.add_argument("--config-name", "-cn", help="as for train.py: its name")
    parser.add_argument("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)
    if root == "train":
        parser.add_argument("--cfg", "-c", choices=["job"], help="print the resolved config and exit")
    arguments = parser.parse_intermixed_args(argv)
    overrides = overrides_of(arguments, may_sweep=root == "sweep")
    if getattr(arguments, "cfg", None):
        print(yaml.safe_dump(load_config(overrides).plain(), sort_keys=False, allow_unicode=True), end="")
        raise SystemExit(0)
    return overrides


def overrides_of(arguments: argparse.Namespace, may_sweep: bool = False) -> list[str]:
    """With the flags that say where configs are."""
    overrides = list(arguments.overrides)
    if not may_sweep and (arguments.multirun or "hydra.mode=MULTIRUN" in overrides):
        raise UserError("Each trial needs a launch of its own. Give the same overrides to `python -m scripts.sweep`.")
    if bare := [override for override in overrides if "=" not in override and not override.startswith("~")]:
        raise UserError(f"'{bare[0]}' is not of the form key=value. Quote a value that has spaces.")
    if empty := [
        o for o in overrides if o.partition("=")[2] in ("", "''", '""') and "=" in o and matches(key_of(o), FILES)
    ]:
        raise UserError(f"{empty[0]} has no value, as when a shell variable is unset. Give one, or leave the key out.")
    if arguments.config_dir:
        overrides.append(f"{SEARCH_PATH}={written([f'file://{_folder(arguments.config_dir)}'])}")
    if path := arguments.config_path:
        overrides.append(f"{CONFIG_PATH}={path if path.startswith('pkg://') else _folder(path)}")
    if arguments.config_name:
        overrides.append(f"{CONFIG_NAME}={arguments.config_name}")
    return overrides


def _folder(name: str) -> Path:
    if not Path(name).is_dir():
        raise UserError(f"The config folder {name} does not exist. Give it from the current folder, or in full.")
    return Path(name).resolve()


def options(root: str, model: type[Model], overrides: Sequence[str]) -> tuple[Model, list[str]]:
    """A command's own settings, and the remaining overrides, which are for the training config."""
    # A file may go under the name of a section of the training config, as `video=FILE` does beside `video.fps=8`.
    files = {
        name
        for name, field in model.model_fields.items()
        if name in Config.model_fields and field.annotation == str | None
    }

    def is_own(override: str) -> bool:
        name, is_inside, _ = key_of(override).partition(".")
        is_section = name in files and (is_inside or override.partition("=")[2].startswith("{"))
        return name in model.model_fields and not is_section

    own = [quoted(override, is_text=key_of(override) in files) for override in overrides if is_own(override)]
    return only_options(root, model, own), [override for override in overrides if not is_own(override)]


def only_options(root: str, model: type[Model], overrides: Sequence[str]) -> Model:
    return validated(model, resolved(Composition.of(root, overrides).compose().tree))
