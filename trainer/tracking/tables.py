"""Plain-text tables and numbers."""

from collections.abc import Mapping, Sequence


def number(value: object) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def with_error(scores: Mapping[str, float], name: str) -> str:
    error = scores.get(f"stderr/{name}")
    return number(scores.get(name)) + ("" if error is None else f" ± {error:.2g}")


def score_rows(columns: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """A header, then a row for each score with its standard error in every column."""
    names = dict.fromkeys(name for scores in columns.values() for name in scores if not name.startswith("stderr/"))
    return [["score", *columns], *([name, *(with_error(s, name) for s in columns.values())] for name in names)]


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
