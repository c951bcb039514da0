"""Text files as editors and spreadsheets save them."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from trainer.errors import UserError
from trainer.storage.files import size_text

MAX_FILE_BYTES = 4 << 30
MAX_CAPTION_CHARACTERS = 20_000
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("reelmatch-windows-1252", _as_windows_1252)


def open_text(path: Path, limit: int = MAX_FILE_BYTES) -> TextIO:
    """UTF-8, UTF-16 or UTF-32; bytes that are not UTF-8 are read as Windows-1252. Line ends become \\n."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    if (size := path.stat().st_size) > limit:
        raise UserError(f"{path} is {size_text(size)}, past the limit of {size_text(limit)} for such a file. Split it.")
    with path.open("rb") as stream:
        head = stream.read(4096)
    if encoding := _wide_encoding(head):
        return path.open(encoding=encoding, errors="replace")
    # Fixed-width exports pad with NULs, so only other control bytes mark a binary file.
    if 20 * sum(0 < byte < 8 or 13 < byte < 26 for byte in head) > len(head.replace(b"\0", b"")):
        raise UserError(f"{path} is not a text file. Save it as UTF-8 text or CSV.")
    return path.open(encoding="utf-8-sig", errors="reelmatch-windows-1252")


def _wide_encoding(head: bytes) -> str | None:
    """From a byte-order mark or, for UTF-16 without one, from NULs at every other byte."""
    if marked := next((name for mark, name in MARKS if head.startswith(mark)), None):
        return marked
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(8 * min(even, odd), len(head) / 8, 1):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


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


def read_prompts(path: Path) -> list[str]:
    """One prompt for each line that is not blank."""
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_CAPTION_CHARACTERS:
            raise UserError(
                f"{path}, line {number}, is over {MAX_CAPTION_CHARACTERS:,} characters. Put one prompt a line."
            )
    if not lines:
        raise UserError(f"{path} has no prompts. Put one on each line.")
    return [line for line in lines if line]
