"""metrics.jsonl, the record of a run."""

import os
from pathlib import Path
from typing import Any

from trainer.storage.files import read_json_lines, to_json, write_json_lines


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def rows(self) -> list[dict[str, Any]]:
        return read_json_lines(self.path)

    def rewind(self, update: int) -> None:
        """Drop the rows after `update`, which the run is about to compute again."""
        write_json_lines(self.path, [row for row in self.rows() if row["update"] <= update])

    def append(self, row: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write(to_json(row) + "\n")
            stream.flush()
            os.fsync(stream.fileno())  # a checkpoint must never be ahead of the record
