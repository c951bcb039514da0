"""Text files as editors and spreadsheets save them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_path

from trainer.errors import UserError
from trainer.storage.files import size_text

MAX_FILE_BYTES = 4 << 30
MAX_CAPTION_CHARACTERS = 20_000
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]  # the first that can read a file does
FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w+-]*\s*")  # a line of Markdown's, around a block


def open_text(path: Path, limit: int = MAX_FILE_BYTES) -> TextIO:
    """In one of ENCODINGS. Line ends become \\n."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    if (size := path.stat().st_size) > limit:
        raise UserError(f"{path} is {size_text(size)}, past the limit of {size_text(limit)} for such a file. Split it.")
    # No text is too odd: a caption may be all symbols.
    readings = from_path(path, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    found = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if found is None:
        raise UserError(f"{path} is not a text file in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    return path.open(encoding="utf_8_sig" if found.encoding in ("ascii", "utf_8") else found.encoding)


def tidy(text: str) -> str:
    """One line with single spaces. Ctrl-Z and stray byte-order marks come from joined files."""
    return " ".join(text.replace("\ufeff", "").replace("\x1a", "").replace("\0", "").split())


def read_lines(path: Path, clean: Callable[[str], str] = tidy) -> list[str]:
    """Every line, cleaned, up to the last that is not blank."""
    with open_text(path) as stream:
        lines = [clean(line.strip("\ufeff\x1a")) for line in stream]
    while lines and not lines[-1]:
        lines.pop()
    return lines
