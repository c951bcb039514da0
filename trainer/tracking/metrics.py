"""metrics.jsonl, the record of a run."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer.storage.files import read_json_lines, to_json, write_json_lines


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.unwritten: list[dict[str, Any]] = []

    def rows(self) -> list[dict[str, Any]]:
        return read_json_lines(self.path)

    def rewind(self, update: int) -> None:
        """Drop the rows after `update`, which the run is about to compute again."""
        write_json_lines(self.path, [row for row in self.rows() if row["update"] <= update])

    def append(self, row: dict[str, Any]) -> None:
        """On a full disk the row waits in memory."""
        self.unwritten.append(row)
        with suppress(OSError):
            self.flush()

    def flush(self) -> None:
        """Call it before a save: a checkpoint must never be ahead of the record."""
        if not self.unwritten:
            return
        with self.path.open("ab", buffering=0) as stream:
            whole, text = stream.tell(), "".join(to_json(row) + "\n" for row in self.unwritten).encode()
            try:
                while text:
                    text = text[stream.write(text) :]
                os.fsync(stream.fileno())
            except OSError:
                stream.truncate(whole)
                raise
        self.unwritten.clear()
