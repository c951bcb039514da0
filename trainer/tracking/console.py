"""Messages and progress bars. Rank 0 talks to the terminal, and every rank keeps a log."""

import io
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

QUIET_SECONDS = 20


def _is_main() -> bool:
    return os.environ.get("RANK", "0") == "0"


class _Bar(tqdm):
    """On a terminal, a bar. In a pipe it draws nothing, and the heartbeat prints its text as a line."""

    shown: ClassVar[list["_Bar"]] = []

    def __init__(self, **options: Any) -> None:
        # On stdout, because accelerate turns stderr into a pipe.
        self.drawn = _is_main() and sys.stdout.isatty()
        super().__init__(
            file=sys.stdout if self.drawn else io.StringIO(),
            dynamic_ncols=self.drawn,
            leave=False,
            miniters=0,
            **options,
        )
        self.shown.append(self)

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        return self.drawn and super().display(msg, pos)

    def close(self) -> None:
        self.shown[:] = [other for other in self.shown if other is not self]
        super().close()


def bar(**options: Any) -> "tqdm[Any]":
    return _Bar(**options)


def progress(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with bar(desc=description, total=total) as shown:
        for item in items:
            yield item
            shown.update()


@contextmanager
def within_file(path: str) -> Iterator[Callable[[float, float | None], None]]:
    """Takes the seconds of a video that have been read, and its length. Its bar appears with the first call."""
    with ExitStack() as stack:
        bars: list[tqdm[Any]] = []

        def report(done: float, total: float | None) -> None:
            if not bars:
                bars.append(stack.enter_context(bar(desc=Path(path).name, total=total and round(total), unit="s")))
            bars[0].update(min(round(done), bars[0].total or round(done)) - bars[0].n)

        yield report


class _Console(logging.Handler):
    """Prints whole lines above any bar, and says what is going on whenever it has been quiet for a while."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.last, self.spoke, self.done = "starting", time.monotonic(), threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        self.last = record.getMessage().strip().partition("\n")[0][:80]
        self._say(label + record.getMessage())

    def _say(self, text: str) -> None:
        self.spoke = time.monotonic()
        with suppress(OSError):  # a full disk under a redirected output must not end the run
            if sys.stdout.isatty():
                tqdm.write(text, file=sys.stdout)
            else:
                print(text, flush=True)

    def _beat(self) -> None:
        while not self.done.wait(QUIET_SECONDS / 10):
            bars = list(_Bar.shown)
            if bars and bars[0].drawn:
                bars[0].refresh()
            elif time.monotonic() - self.spoke > QUIET_SECONDS:
                self._say("; ".join(map(str, bars)) or f"Still at work. Last: {self.last}")

    def close(self) -> None:
        self.done.set()
        super().close()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A full disk costs the line, and no traceback."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def handled_by(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("trainer")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


def caveat(text: str, remedy: str = "") -> None:
    """On how to read a run's results. It goes into its report and its card too, so it names no path.

    It is a warning only if the user has a `remedy`.
    """
    level = logging.WARNING if remedy else logging.INFO
    logging.getLogger("trainer").log(level, "%s", f"{text} {remedy}".strip(), extra={"is_caveat": True})


class Caveats(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "is_caveat"):
            self.texts.append(record.getMessage())


def to_console() -> Any:
    return handled_by(_Console() if _is_main() else logging.NullHandler())


def to_file(file: Path) -> Any:
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(file, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return handled_by(handler)


class UpdateBar:
    """Counts updates, and moves within each."""

    def __init__(self, done: int, total: int, activities: Sequence[str] = ()) -> None:
        self._bar = bar(total=total, initial=done, bar_format="{desc} |{bar}| {elapsed}")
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
