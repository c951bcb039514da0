"""Logging to wandb from rank 0. Whatever goes wrong there costs a warning, never the run."""

import logging
import netrc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from trainer.config.schema import Config

log = logging.getLogger(__name__)

AXIS = "update"
VIDEOS = "samples"


def resolve_mode(mode: str) -> str:
    """`auto` is online for a user who is logged in, and otherwise offline. It never asks."""
    if mode != "auto":
        return mode
    if chosen := os.environ.get("WANDB_MODE"):
        return chosen
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        stored = host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        stored = False
    return "online" if stored or os.environ.get("WANDB_API_KEY") else "offline"


class WandbRun:
    def __init__(self, config: Config, run_id: str | None) -> None:
        """Without an id, as on other ranks, it logs nothing."""
        self._run: Any = None
        self._warned: set[str] = set()
        settings, folder, mode = config.wandb, Path(config.run.dir), resolve_mode(config.wandb.mode)
        if run_id is None or mode == "disabled":
            return
        with self._guarded("start"):
            import wandb

            options: dict[str, Any] = {"mode": mode, "resume": "allow" if mode == "online" else None}
            self._run = wandb.init(
                id=run_id,
                dir=folder,
                name=settings.name or folder.name,
                config=config.plain(),
                allow_val_change=True,
                settings=wandb.Settings(silent=True, console="off", init_timeout=60, login_timeout=1),
                **settings.model_dump(include={"project", "entity", "group", "tags"}),
                **options,
            )
            # wandb's own step cannot go back after a resume, so the update is a custom axis.
            self._run.define_metric(AXIS)
            self._run.define_metric("*", step_metric=AXIS)
            log.info("wandb: %s", self._run.url if mode == "online" else f"offline, in {folder / 'wandb'}")

    @contextmanager
    def _guarded(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if action not in self._warned:
                log.warning("wandb could not %s (%s). Training goes on; metrics.jsonl has the record.", action, error)
            self._warned.add(action)

    def log(self, row: Mapping[str, Any], videos: Sequence[tuple[Path, str]] = ()) -> None:
        if self._run is None:
            return
        with self._guarded("log"):
            import wandb

            clips = [wandb.Video(str(file), caption=caption, format="mp4") for file, caption in videos]
            self._run.log({**row, **({VIDEOS: clips} if clips else {})})

    def upload(self, folder: Path) -> None:
        if self._run is not None:
            with self._guarded("upload the export"):
                self._run.log_artifact(str(folder), name=f"best-{self._run.id}", type="model")

    def finish(self, failed: bool) -> None:
        if self._run is not None:
            with self._guarded("finish"):
                self._run.finish(exit_code=int(failed))
