"""One table in the forms that papers and spreadsheets take. Users' text stays text in each."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainer.storage.files import atomic
from trainer.tracking.text import markdown_text

Cells = Sequence[Sequence[str]]  # a header, and rows
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    def cell(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    with atomic(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        csv.writer(stream).writerows([map(cell, columns), *([cell(row.get(c)) for c in columns] for row in rows)])


def as_markdown(cells: Cells) -> str:
    lines = [" | ".join(map(markdown_text, row)) for row in cells]
    return "".join(f"| {line} |\n" for line in (lines[0], " | ".join(["---"] * len(cells[0])), *lines[1:]))


def as_latex(cells: Cells) -> str:
    def text(cell: str) -> str:
        return "".join(LATEX.get(letter, "\\" * (letter in "&%$#_{}") + letter) for letter in " ".join(cell.split()))

    header, *rows = (" & ".join(map(text, row)) + r" \\" for row in cells)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
