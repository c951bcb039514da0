"""What a comparison reads of a run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.config.keys import flattened
from trainer.config.migrations import migrated
from trainer.config.trust import is_at_home
from trainer.storage.files import read_json
from trainer.storage.run_folder import RunFolder, require_contained
from trainer.tracking.metrics import MetricsFile

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    state: str
    settings: dict[str, Any]
    scores: dict[str, float]  # of the best weights if it has finished, else of the latest evaluation
    floor: dict[str, float]
    history: list[Row]

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> "Run":
        require_contained(folder.path, own_folders=is_at_home(folder))
        state, settings = folder.state(), flattened(migrated(folder.config()))
        if state == "finished":
            summary = read_json(folder / "summary.json")
            return cls(name, folder.path, state, settings, summary["best"], summary["floor"], summary["evaluations"])
        history = [
            {"update": row["update"], **scores}
            for row in MetricsFile(folder / "metrics.jsonl").rows()
            if (scores := {key.removeprefix("eval/"): v for key, v in row.items() if key.startswith("eval/")})
        ]
        latest = {key: value for key, value in history[-1].items() if key != "update"} if history else {}
        return cls(name, folder.path, state, settings, latest, {}, history)
