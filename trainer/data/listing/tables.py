"""CSV, JSON, JSON Lines, Parquet and Excel files as one stream of records."""

import ast
import csv
import functools
import itertools
import json
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trainer.data.listing.finder import OMITTED_SUFFIXES
from trainer.data.listing.text_files import FENCE, open_text, tidy
from trainer.errors import UserError

DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 30
MAX_JSON_BYTES = 1 << 30  # one JSON document is parsed whole
MAX_CELL_CHARACTERS = 1 << 20
TEXT_KEYS = ("text", "caption", "prompt", "cap", "path", "en")  # of an object in a cell
BARE = ""  # the column of a list that holds plain strings
LIST = re.compile(r"\[.*\]|\(.*,.*\)", re.DOTALL)
TEXT_LIST = re.compile(r"""\s*\[\s*(['"{]|\]\s*$)""")  # a caption such as [1] or [laughs] is none

IsHeader = Callable[[Iterable[str]], bool]


class TableRow(NamedTuple):
    place: str  # for messages
    cells: dict[str, Any]  # by folded name
    fault: str | None = None


@dataclass(frozen=True)
class Table:
    names: list[str]  # as written
    rows: Iterator[TableRow]


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return re.sub(r"[ ()\[\]-]+", "_", tidy(name).casefold()).strip("_")


def listed(value: Any) -> Any:
    """A list that was saved as text, as pandas writes one to a CSV cell, is that list. Nothing in it is run."""
    if not isinstance(value, str) or not LIST.fullmatch(value := value.strip()):
        return value
    for parse in (_parse, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return parse(value)
    return value


def cell_text(value: Any) -> str:
    """Whatever type the table stored. A list gives its first text. A ValueError says why there is none."""
    if isinstance(value, str) and TEXT_LIST.match(value) and isinstance(items := listed(value), list):
        value = items
    if isinstance(value, list | tuple):
        return next((text for text in map(cell_text, value) if text.strip()), "")
    if isinstance(value, dict):
        named = {folded(str(key)): item for key, item in value.items()}
        if not (keys := list(named) if len(named) < 2 else [key for key in TEXT_KEYS if key in named]) and named:
            raise ValueError(f"a cell holds an object with the keys {', '.join(named)[:80]}; put its text in a column")
        return cell_text([named[key] for key in keys])
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float):  # a column of ids with a gap is stored so, and a gap as NaN
        return "" if value != value else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value)


def read_table(path: Path, is_header: IsHeader) -> Table:
    """`is_header` recognises the line that names the columns, which may stand below a title."""
    if path.suffix.lower() not in READERS:
        raise UserError(f"{path} is not a table that can be read. Save it as one of: {', '.join(READERS)}.")
    return READERS[path.suffix.lower()](path, is_header)


def _header(readings: Sequence[tuple[Any, list[str]]], is_header: IsHeader, path: Path) -> tuple[Any, list[str]]:
    readings = [reading for reading in readings if any(cell.strip() for cell in reading[1])]
    if not readings:
        raise UserError(f"{path} is empty. It needs a header, and rows below it.")
    headers = [reading for reading in readings if is_header(reading[1])]
    # A title may be the single word "video"; a header usually has more cells.
    several = [reading for reading in headers if sum(bool(cell.strip()) for cell in reading[1]) > 1]
    return (several or headers or [max(readings[: len(DELIMITERS)], key=lambda reading: len(reading[1]))])[0]


def _csv(path: Path, is_header: IsHeader) -> Table:
    csv.field_size_limit(MAX_CELL_CHARACTERS)

    def lines() -> Iterator[tuple[int, str]]:
        with open_text(path) as stream:
            yield from ((n, line.replace("\x1a", "").replace("\0", "")) for n, line in enumerate(stream, 1))

    rest = lines()
    head = list(itertools.islice(rest, HEADER_SEARCH_LINES))
    readings = [
        ((number, delimiter), next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in head
        for delimiter in DELIMITERS
    ]
    (start, delimiter), header = _header(readings, is_header, path)
    # Nothing needs quotes in a table of one column, so commas there belong to the text.
    return Table(header, _csv_rows(deque(head[start:]), rest, delimiter if len(header) > 1 else "\x1f", header))


def _csv_rows(
    waiting: deque[tuple[int, str]], rest: Iterator[tuple[int, str]], delimiter: str, header: list[str]
) -> Iterator[TableRow]:
    names, used = [folded(name) for name in header], []

    def feed() -> Iterator[str]:
        while line := waiting.popleft() if waiting else next(rest, None):
            used.append(line)
            yield line[1]

    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        used.clear()
        fault = None
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:  # the lines that a stray quote swallowed are read again
            waiting.extendleft(reversed(used[1:]))
            reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
            cells = used[0][1].rstrip("\n").split(delimiter)
            if len(cells) != len(header) or any(cell.count('"') % 2 for cell in cells):
                fault = 'has a stray quote; close the cell\'s quotes, and write a quote inside it as ""'
        if not fault and any(cell.strip() for cell in cells[len(header) :]):
            fault = "has more cells than the header; quote its text"
        if cells != header and any(cell.strip() for cell in cells):
            yield TableRow(f"line {used[0][0]}", dict(zip(names, cells, strict=False)), fault)


def _parse(text: str) -> Any:
    """Numbers stay as they were written, so a caption of 007 or 1.50 survives."""
    text = text.replace("\0", "").strip("\ufeff\x1a \n")
    if text.startswith("```"):  # as a chat model writes it
        text = text.partition("\n")[2].removesuffix("```")
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _json(path: Path, is_header: IsHeader, or_lines: bool = True) -> Table:
    with open_text(path, MAX_JSON_BYTES) as stream:
        try:
            content = _parse(stream.read())
        except (ValueError, RecursionError) as error:
            if or_lines and "Extra data" in str(error):
                return _json_lines(path, is_header)
            raise UserError(f"{path} is not valid JSON: {error}. Mend that place.") from error
    if isinstance(content, dict):
        content = _rows_in(content, is_header)
    if not isinstance(content, list):
        raise UserError(f"{path} must hold a list, with one item for each row.")
    return _objects(((f"item {n}", item) for n, item in enumerate(content, 1)), path)


def _rows_in(content: dict[str, Any], is_header: IsHeader) -> list[Any]:
    """An object holds a list of rows, is one row, or has a row under each file's name."""
    lists = [value for value in content.values() if isinstance(value, list)]
    has_files = any(name.lower().endswith(OMITTED_SUFFIXES) for name in content)
    if len(lists) == 1 and not has_files and (len(content) == 1 or not is_header(content)):
        return lists[0]
    if is_header(content):
        return [content]
    rows = ((name, value if isinstance(value, dict) else {"text": value}) for name, value in content.items())
    return [row if is_header(row) and not has_files else {"video": name} | row for name, row in rows]


def _json_lines(path: Path, is_header: IsHeader) -> Table:
    with open_text(path) as stream:
        if stream.read(100).lstrip().startswith("["):  # one JSON list, under the wrong suffix
            return _json(path, is_header, or_lines=False)

    def parsed() -> Iterator[tuple[str, Any]]:
        with open_text(path) as stream:
            for number, line in enumerate(stream, 1):
                try:
                    if tidy(line) and not FENCE.fullmatch(line):
                        yield f"line {number}", _parse(line.rstrip().removesuffix(","))
                except (ValueError, RecursionError):
                    yield f"line {number}", None

    return _objects(parsed(), path)


def _objects(items: Iterator[tuple[str, Any]], path: Path) -> Table:
    """Objects may leave keys out or spell them differently, so the columns come from the first thousand."""
    head = list(itertools.islice(items, 1000))
    names = list({folded(key): key for _, item in head if isinstance(item, dict) for key in item}.values())
    is_bare = not names and any(isinstance(item, str) for _, item in head)
    if not names and not is_bare:
        raise UserError(f"{path} holds no JSON objects. It needs one for each row; in .jsonl, one on each line.")

    def row(place: str, item: Any) -> TableRow:
        if isinstance(item, dict):
            return TableRow(place, {folded(key): value for key, value in item.items()})
        is_text = is_bare and isinstance(item, str)
        return TableRow(place, {BARE: item}) if is_text else TableRow(place, {}, "is not a JSON object")

    return Table(names or [BARE], itertools.starmap(row, itertools.chain(head, items)))


def _parquet(path: Path, _is_header: IsHeader) -> Table:
    import pyarrow
    import pyarrow.parquet

    def names_then_rows() -> Iterator[Any]:
        try:
            file = pyarrow.parquet.ParquetFile(path)
            yield file.schema_arrow.names
            rows = (row for batch in file.iter_batches(batch_size=64) for row in batch.to_pylist())  # may hold videos
            for number, row in enumerate(rows, 1):
                yield TableRow(f"row {number}", {folded(name): value for name, value in row.items()})
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"{path} is not a readable Parquet file ({error}).") from error

    rows = names_then_rows()
    return Table(next(rows), rows)


def _excel(path: Path, is_header: IsHeader) -> Table:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_JSON_BYTES:
                raise UserError(f"{path} unpacks to over 1 GiB, the limit for a workbook. Save it as CSV.")
        sheets = openpyxl.load_workbook(path, read_only=True, data_only=True).worksheets
        readings = []
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs write them wrong
            for number, cells in enumerate(sheet.iter_rows(max_row=HEADER_SEARCH_LINES, values_only=True), 1):
                readings.append(((sheet, number), [cell_text(cell) for cell in cells]))
        (sheet, start), header = _header(readings, is_header, path)
        body = list(enumerate(sheet.iter_rows(min_row=start + 1, values_only=True), start + 1))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} is not a readable .xlsx workbook ({error}). Save it again, or as CSV.") from error
    names = [folded(name) for name in header]
    filled = ((number, cells) for number, cells in body if any(cell_text(cell).strip() for cell in cells))
    return Table(header, (TableRow(f"row {n}", dict(zip(names, cells, strict=False))) for n, cells in filled))


READERS: dict[str, Callable[[Path, IsHeader], Table]] = {
    ".csv": _csv,
    ".tsv": _csv,
    ".json": _json,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _excel,
}
