"""Messages and progress bars. Rank 0 talks to the terminal, and every rank keeps a log."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


def bar(**options: Any) -> "tqdm[Any]":
    """On stdout, because accelerate turns stderr into a pipe. A log file gets few redraws."""
    pace = {"mininterval": 0.1} if sys.stdout.isatty() else {"mininterval": 15, "maxinterval": 60, "delay": 5}
    return tqdm(file=sys.stdout, disable=not _is_main(), dynamic_ncols=True, leave=False, miniters=0, **pace, **options)


def progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with bar(desc=description, total=total) as shown:
        for item in items:
            yield item
            shown.update()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        text = label + record.getMessage()
        if sys.stdout.isatty():
            tqdm.write(text, file=sys.stdout)
        else:
            print(text, flush=True)


@contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("trainer")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def to_console() -> Any:
    return _handled_by(_AboveTheBar(logging.INFO) if _is_main() else logging.NullHandler())


def to_file(file: Path) -> Any:
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _handled_by(handler)


class UpdateBar:
    """Counts updates, and moves within each."""

    def __init__(self, done: int, total: int, activities: Sequence[str] = ()) -> None:
        self._bar = bar(total=total, initial=done, bar_format="{desc} |{bar}| {elapsed}<{remaining}")
        self.begin(done + 1, total, activities)

    def begin(self, update: int, total: int, activities: Sequence[str]) -> None:
        self.update, self.activities = update, activities
        self.total = self._bar.total = max(total, 1)

    def show(self, activity: str, share: float) -> None:
        self._bar.set_description_str(f"update {self.update}/{self.total} {activity:<12} {share:4.0%}", refresh=False)
        within = (self.activities.index(activity) + share) / len(self.activities) if activity in self.activities else 0
        self._bar.update(max(0, min(self.update - 1 + within, self.total) - self._bar.n))

    def close(self) -> None:
        self._bar.close()
