"""Prompt files: plain text with one a line, or any table with a column of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from trainer.data.listing.tables import BARE, READERS, cell_text, folded, read_table
from trainer.data.listing.text_files import MAX_CAPTION_CHARACTERS, open_text, tidy
from trainer.errors import UserError

PROMPT_COLUMNS = ("prompt", "prompts", "prompt_en", "text", "caption", "cap")  # the first that is there


def stream_prompts(path: Path) -> Iterator[str]:
    """Blank ones are left out. A bad row is an error, since files of prompts are paired by position."""
    count = 0
    for place, text in _cells(path) if path.suffix.lower() in READERS else _lines(path):
        if len(prompt := tidy(text)) > MAX_CAPTION_CHARACTERS:
            raise UserError(f"{path}, {place}, is over {MAX_CAPTION_CHARACTERS:,} characters. Put one prompt a line.")
        if prompt:
            count += 1
            yield prompt
    if not count:
        raise UserError(f"{path} has no prompts. Put one on each line.")


def read_prompts(path: Path) -> list[str]:
    return list(stream_prompts(path))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    with open_text(path) as stream:
        yield from ((f"line {number}", line) for number, line in enumerate(stream, 1))


def _column(names: Iterable[str]) -> str | None:
    present = list(map(folded, names))
    return next((name for name in PROMPT_COLUMNS if name in present), BARE if present == [BARE] else None)


def _cells(path: Path) -> Iterator[tuple[str, str]]:
    table = read_table(path, lambda names: bool(_column(names)))
    if (column := _column(table.names)) is None:
        raise UserError(
            f"{path} has no column of prompts ({', '.join(PROMPT_COLUMNS)}). Its first row is: "
            f"{', '.join(table.names)[:200]}. Add such a header, or name a file of plain lines .txt."
        )
    for row in table.rows:
        try:
            if row.fault:
                raise ValueError(f"it {row.fault}")
            yield row.place, cell_text(row.cells.get(column))
        except ValueError as error:
            raise UserError(f"{path}, {row.place}: {error}.") from error
