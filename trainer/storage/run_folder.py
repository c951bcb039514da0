"""A run's folder: its one writer, its status, and the first cause of a failure. No torch is needed to read it."""

import os
import socket
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from filelock import Timeout

from trainer.errors import UserError
from trainer.storage.files import read_json, remove_partials, write_json, write_text
from trainer.storage.locks import folder_lock, stale_lock_advice

State = Literal["new", "running", "stopped", "finished", "failed", "killed"]
TRAINED = "trained_on.json"
WRITTEN = (
    *("config.yaml", "status.json", "metrics.jsonl", "summary.json", "report.html"),
    *("checkpoints", "export", "samples", "FAILED", TRAINED),
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def exists(self) -> bool:
        return (self / "config.yaml").is_file()

    def status(self) -> dict[str, Any]:
        return read_json(self / "status.json") if (self / "status.json").is_file() else {"state": "new"}

    def record(self, **fields: Any) -> None:
        write_json(self / "status.json", self.status() | fields)

    def config(self) -> dict[str, Any]:
        try:
            return dict(yaml.safe_load((self / "config.yaml").read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(
                f"{self / 'config.yaml'} is damaged. Run the training command again to rewrite it."
            ) from error

    def record_config(self, config: dict[str, Any]) -> None:
        write_text(self / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def state(self) -> State:
        """A run that says it is running, but holds no lock, was killed."""
        state: State = self.status()["state"]
        if state == "running":
            with suppress(Timeout), folder_lock(self.path):
                return "killed"
        return state

    def require_ours(self) -> None:
        """Refuse a folder that is no run, but has files under the names that a run writes."""
        with suppress(UserError, TypeError):
            if "writer" in self.status() or any(self.path.glob("checkpoints/update_*/manifest.json")):
                return
        if taken := [name for name in WRITTEN if (self / name).exists()]:
            raise UserError(
                f"{self.path} is not a run, and training there would replace its {', '.join(taken)}. "
                "Choose another run.dir."
            )

    def trained_on(self) -> set[str]:
        """The ids of the clips that any update may have used."""
        return set(read_json(self / TRAINED)) if (self / TRAINED).is_file() else set()

    def record_trained_on(self, clips: Iterable[str]) -> None:
        write_json(self / TRAINED, sorted(self.trained_on().union(clips)))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The system frees the lock when its holder dies, so a dead run is never in the way."""
        self.require_ours()
        lock = folder_lock(self.path)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another process ({self.status().get('writer')}) is training in {self.path}. "
                f"Stop it by creating {self / 'STOP'}, or choose another run.dir. {stale_lock_advice(self.path)}"
            ) from None
        try:
            remove_partials(self.path)
            (self / "FAILED").unlink(missing_ok=True)
            status = self.status()
            self.record(
                state="running",
                reason=None,
                # Until training starts, a refused command leaves a finished or stopped run as it was.
                found=status["state"] if status["state"] in ("finished", "stopped") else None,
                id=status.get("id") or uuid.uuid4().hex[:12],
                writer=f"{socket.gethostname()}:{os.getpid()}",
            )
            yield
        finally:
            lock.release()

    def report_failure(self, cause: str) -> bool:
        """Record `cause` if it is the first. Ranks that fail because another did get False."""
        try:
            with (self / "FAILED").open("x", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(cause + "\n")
            self.record(state=self.status().get("found") or "failed", reason=cause.strip().splitlines()[-1])
        except FileExistsError:
            return False
        except OSError:  # a full disk must not hide the cause
            return True
        return True
