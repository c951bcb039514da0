"""Rows of (video, caption) from CSV, JSON, JSON Lines and Parquet manifests, read as a stream."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trainer.data.text_files import open_text, tidy
from trainer.errors import UserError

VIDEO_COLUMNS = ("file_name", "video", "video_path", "path", "mp4")
CAPTION_COLUMNS = ("text", "caption", "prompt", "cap")
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
MAX_JSON_BYTES = 1 << 30  # one JSON document is parsed whole
MAX_CELL_CHARACTERS = 1 << 20


class Row(NamedTuple):
    video: str
    caption: str
    fault: str | None = None


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns; None finds one by its usual names."""

    video: str | None = None
    caption: str | None = None
    caption_optional: bool = False

    def could_head(self, cells: Iterable[str]) -> bool:
        return any(_folded(cell) in _wanted(self.video, VIDEO_COLUMNS) for cell in cells)

    def find(self, names: Sequence[str], path: Path) -> tuple[int, int | None]:
        def one(chosen: str | None, usual: Sequence[str], kind: str, optional: bool) -> int | None:
            found = [index for index, name in enumerate(names) if _folded(name) in _wanted(chosen, usual)]
            if len(found) > 1:
                both = " and ".join(f"'{names[index].strip()}'" for index in found)
                raise UserError(f"{path}: {both} could each be the {kind} column. Choose with data.{kind}_column=NAME.")
            if not found and (chosen or not optional):
                raise UserError(
                    f"{path} has no {kind} column ({chosen or ', '.join(usual)}). Its columns are: "
                    f"{', '.join(names)[:300]}. Name the right one with data.{kind}_column=NAME."
                )
            return found[0] if found else None

        video = one(self.video, VIDEO_COLUMNS, "video", False)
        assert video is not None
        return video, one(self.caption, CAPTION_COLUMNS, "caption", self.caption_optional)


def _folded(name: str) -> str:
    return tidy(name).casefold().replace(" ", "_")


def _wanted(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return [_folded(chosen)] if chosen else usual


def read_table(path: Path, columns: Columns) -> Iterator[Row]:
    readers = {".csv": _csv, ".tsv": _csv, ".json": _json, ".jsonl": _json_lines, ".parquet": _parquet}
    if path.suffix.lower() not in readers:
        raise UserError(f"{path} is not a manifest that can be read. Save it as one of: {', '.join(readers)}.")
    return readers[path.suffix.lower()](path, columns)


def _csv(path: Path, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with open_text(path) as stream:
        lines = (line.replace("\x1a", "").replace("\0", "") for line in stream)
        head = list(itertools.islice(lines, HEADER_SEARCH_LINES))
        start, delimiter, header = _header(head, columns, path)
        video, caption = columns.find(header, path)
        body = itertools.chain(head[start + 1 :], lines)
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
        line = start + 1
        try:
            for cells in reader:
                cells += [""] * (len(header) - len(cells))
                if any(cell.strip() for cell in cells[len(header) :]):
                    yield Row(
                        cells[video].strip(), "", f"line {line + 1} has more cells than the header; quote its caption"
                    )
                elif cells != header and any(cell.strip() for cell in cells):
                    yield Row(cells[video].strip(), "" if caption is None else cells[caption])
                line = start + 1 + reader.line_num
        except csv.Error as error:
            raise UserError(
                f'{path}, line {line + 1}: {error}. Close the cell\'s quotes, and write a quote inside it as "".'
            ) from error


def _header(head: list[str], columns: Columns, path: Path) -> tuple[int, str, list[str]]:
    """The line that names a video column, and its delimiter. Lines above it are titles."""
    readings = [
        (number, delimiter, next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(head)
        for delimiter in DELIMITERS
    ]
    readings = [reading for reading in readings if reading[2]]
    if not readings:
        raise UserError(f"{path} is empty. It needs a header and a row for each video.")
    headers = [reading for reading in readings if columns.could_head(reading[2])]
    # A title may be the single word "video"; a header usually has more cells.
    several = [reading for reading in headers if sum(bool(cell.strip()) for cell in reading[2]) > 1]
    return (several or headers or [max(readings[: len(DELIMITERS)], key=lambda reading: len(reading[2]))])[0]


def _parse(text: str) -> Any:
    """Numbers stay as they were written, so a caption of 007 or 1.50 survives."""
    return json.loads(text.strip("\ufeff\x1a \n"), parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _json(path: Path, columns: Columns, or_lines: bool = True) -> Iterator[Row]:
    with open_text(path, MAX_JSON_BYTES) as stream:
        try:
            content = _parse(stream.read())
        except (ValueError, RecursionError) as error:
            if or_lines and "Extra data" in str(error):
                return _json_lines(path, columns)
            raise UserError(f"{path} is not valid JSON: {error}. Mend that place.") from error
    if isinstance(content, dict):
        lists = [value for value in content.values() if isinstance(value, list)]
        content = lists[0] if len(lists) == 1 and not columns.could_head(content) else [content]
    if not isinstance(content, list):
        raise UserError(f"{path} must hold a list of objects, one for each video.")
    return _records(((f"item {n}", item) for n, item in enumerate(content, 1)), columns, path)


def _json_lines(path: Path, columns: Columns) -> Iterator[Row]:
    with open_text(path) as stream:
        if stream.read(100).lstrip().startswith("["):  # one JSON list, under the wrong suffix
            return _json(path, columns, or_lines=False)

    def parsed() -> Iterator[tuple[str, Any]]:
        with open_text(path) as stream:
            for number, line in enumerate(stream, 1):
                try:
                    if tidy(line):
                        yield f"line {number}", _parse(line.rstrip().removesuffix(","))
                except (ValueError, RecursionError):
                    yield f"line {number}", None

    return _records(parsed(), columns, path)


def _parquet(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        names = file.schema_arrow.names
        wanted = [names[index] for index in columns.find(names, path) if index is not None]
        records = (record for batch in file.iter_batches(columns=wanted) for record in batch.to_pylist())
        yield from _records(((f"row {n}", record) for n, record in enumerate(records, 1)), columns, path)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}).") from error


def _records(records: Iterator[tuple[str, Any]], columns: Columns, path: Path) -> Iterator[Row]:
    """Objects may leave keys out or spell them differently, so the columns come from the first thousand."""
    head = list(itertools.islice(records, 1000))
    names = list({_folded(key): key for _, record in head if isinstance(record, dict) for key in record}.values())
    if not names:
        raise UserError(f"{path} holds no JSON objects. It needs one for each video; in .jsonl, one on each line.")
    video, caption = (None if index is None else _folded(names[index]) for index in columns.find(names, path))
    folded: dict[str, str] = {}
    for place, record in itertools.chain(head, records):
        if not isinstance(record, dict):
            yield Row("", "", f"{place} is not a JSON object")
            continue
        cells = {folded.get(key) or folded.setdefault(key, _folded(key)): value for key, value in record.items()}
        yield Row(_text(cells.get(video or "")).strip(), _text(cells.get(caption or "")))


def _text(value: Any) -> str:
    """A list gives its first caption."""
    if isinstance(value, list):
        return next((text for text in map(_text, value) if text.strip()), "")
    return "" if value is None or isinstance(value, dict) else str(value)
