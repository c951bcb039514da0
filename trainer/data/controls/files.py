"""Reading the controls of one recording, wherever they are kept."""

import csv
import functools
import itertools
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.data.controls.cells import Recorded, from_array, from_rows, numbered, parsed
from trainer.data.listing.latent_shards import open_shard, row_of
from trainer.data.listing.tables import DELIMITERS
from trainer.data.listing.text_files import FENCE, open_text
from trainer.errors import UserError

SUFFIXES = (".npy", ".csv", ".tsv", ".jsonl")
POSES = "poses.npy"
LARGEST_TEXT = 256 << 20


class ControlSource(NamedTuple):
    path: str  # a file, or a row of a shard of latents
    cell: str | None = None  # the rows themselves as JSON, from the manifest at `path`
    episode: int | None = None  # the rows of a Parquet file that are meant,
    column: str = ""  # their column,
    names: tuple[str, ...] = ()  # and what its numbers are called


def read_controls(source: ControlSource, time_stride: int = 1) -> Recorded:
    """A shard's poses are those of latent frames, so their motion is spread over `time_stride` frames."""
    try:
        if source.cell is not None:
            return from_rows(json.loads(source.cell))
        if source.episode is not None:
            return _of_an_episode(source)
        if row := row_of(source.path):
            motion = from_array(open_shard(row[0]).poses(row[1]), is_pose=True)
            return replace(motion, rows=motion.rows.repeat(time_stride, 0) / time_stride)
        return _of_a_file(Path(source.path))
    except (ValueError, OSError, EOFError, RecursionError, OverflowError, csv.Error) as error:
        raise UserError(f"The controls in {source.path} cannot be used: {error}.") from error


def _of_a_file(path: Path) -> Recorded:
    if (suffix := path.suffix.lower()) not in (*SUFFIXES, ".json"):
        raise ValueError(f"save them as one of {', '.join(SUFFIXES)}")
    if suffix == ".npy":
        with path.open("rb") as stream:
            np.lib.format.read_magic(stream)
        return from_array(np.load(path, mmap_mode="r", allow_pickle=False), path.name.lower().endswith(POSES))
    with open_text(path, LARGEST_TEXT) as stream:
        text = re.sub("[\ufeff\x1a\0]", "", unicodedata.normalize("NFKC", stream.read()))
    lines = [line for line in text.splitlines() if not FENCE.fullmatch(line)]
    if suffix == ".json":
        rows = json.loads("\n".join(lines))
        if not isinstance(rows, list):
            raise ValueError("it must hold a list, with one item for each frame")
        return from_rows(rows)
    return from_rows(_json_rows(lines)) if suffix == ".jsonl" else from_rows(_csv_rows(lines), omits=False)


def _json_rows(lines: list[str]) -> Iterator[Any]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield json.loads(line.strip().removesuffix(","))
        except ValueError:
            raise ValueError(f"line {number} is not JSON") from None


def _has_cells(line: str) -> bool:
    return bool(re.search(f"[{DELIMITERS}]", re.sub('"[^"]*"', "x", line).rstrip(DELIMITERS + " ")))


def _csv_rows(lines: list[str]) -> Iterator[Any]:
    """A first line of numbers is a row. In a single column of keys, a blank line is a frame with none pressed."""
    lines = list(itertools.dropwhile(lambda line: not line.strip() or re.fullmatch('"?sep=."?', line), lines)) or [""]
    table = list(itertools.dropwhile(lambda line: not _has_cells(line), lines))
    if (
        table
        and re.search(r"[^\W\d_]{2}", table[0])
        and all(re.search(f"[{DELIMITERS}]|^$", one) for one in table[:100])
    ):
        lines = table  # what stands above its header is a title
    first = lines[0].removeprefix("#").strip()  # as NumPy writes a header
    is_spaced = all(isinstance(parsed(word), float) for word in first.split())
    delimiter = next((one for one in sorted(DELIMITERS, key=",".__eq__) if one in first), " " if is_spaced else "\x1f")
    header, *rows = csv.reader([first, *map(str.rstrip, lines[1:])], delimiter=delimiter, skipinitialspace=True)

    def cells(row: list[str]) -> list[str]:
        return [re.sub(r"^(\s*-?\d+),(?=\d)", r"\1.", cell) for cell in row]  # a decimal comma

    filled = [number for number, row in enumerate(rows) if any(map(str.strip, row))]
    if header[1:]:
        rows = [rows[number] for number in filled]
    elif filled and not any(isinstance(parsed(cell), frozenset) for row in rows for cell in cells(row)):
        rows = rows[: filled[-1] + 1]
    if header and all(isinstance(parsed(cell), float) for cell in cells(header)):
        yield from (cells(row) or [""] for row in (header, *rows))
        return
    if len(set(named := list(filter(None, header)))) < len(named):
        raise ValueError("two of its columns have the same name")
    for number, row in enumerate(rows, 1):
        if any(map(str.strip, row[len(header) :])):
            raise ValueError(f"row {number} has more cells than the header")
        pairs = itertools.zip_longest(header, cells(row[: len(header)]))
        yield {name: cell for name, cell in pairs if name or cell}


def _of_an_episode(source: ControlSource) -> Recorded:
    episodes, values = _parquet_column(source.path, source.column, os.stat(source.path).st_mtime_ns)
    recorded = from_array(values[episodes == source.episode])
    count = len(recorded.names)
    is_named = len(set(source.names)) == len(source.names) == count
    return replace(recorded, names=source.names if is_named else numbered(source.column, count))


@functools.lru_cache(maxsize=2)
def _parquet_column(path: str, column: str, _changed: int) -> tuple[Any, Any]:
    """One file holds many episodes, which are asked for in turn."""
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path, columns=["episode_index", "frame_index", column])
        table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
        return table["episode_index"].to_numpy(), np.array(table[column].to_pylist(), np.float64)
    except (pyarrow.ArrowException, TypeError) as error:
        raise ValueError(f"its column {column} cannot be read ({str(error).splitlines()[0][:100]})") from error
