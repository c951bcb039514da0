"""Finding a video's controls: beside it, or in a manifest's cell."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainer.data.controls.files import POSES, SUFFIXES, ControlSource
from trainer.data.listing.columns import Columns
from trainer.data.listing.finder import VIDEO_SUFFIXES, Finder
from trainer.data.listing.tables import listed, read_table
from trainer.errors import UserError

MOST_LABELS = 3  # a list of so few words says what a video shows, as in sets for action recognition


def files_beside(video: str, finder: Finder, columns: Columns) -> list[str]:
    folder, name = os.path.split(video)
    stem, place = os.path.splitext(name)[0], folder or "."
    names = [*(stem + suffix for suffix in SUFFIXES), f"{stem}.{POSES}", f"{stem}_{POSES}"]
    found = [path for one in names for path in finder.named(place, one) if not _is_manifest(Path(path), columns)]
    if not found and os.path.isdir(video):
        return finder.named(video, POSES)
    # LingBot keeps each recording in a folder of its own.
    if (
        not found
        and finder.named(place, POSES)
        and sum(n.lower().endswith(VIDEO_SUFFIXES) for n in os.listdir(place)) == 1
    ):
        return finder.named(place, POSES)
    return found


def _is_manifest(file: Path, columns: Columns) -> bool:
    try:
        return file.suffix.lower() != ".npy" and columns.could_head(read_table(file, columns.could_head).names)
    except UserError:
        return False


def in_cell(cell: Any, manifest: Path, finder: Finder, roots: Sequence[str]) -> ControlSource | None:
    """The rows themselves, or the name of their file."""
    if isinstance(rows := listed(cell), list | tuple):
        is_labels = len(rows) <= MOST_LABELS and all(isinstance(row, str) for row in rows)
        return None if is_labels else ControlSource(str(manifest), json.dumps(rows, default=str))
    if not isinstance(cell, str) or not (name := cell.strip()).lower().endswith((*SUFFIXES, ".json")):
        return ControlSource(str(manifest), cell) if str(cell).lstrip().startswith("[") else None
    return ControlSource(next(iter(finder.find(name, roots)), os.path.join(roots[0], name)))
