"""Plain-text tables and numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trainer.tracking.goals import BY_HORIZON, is_share

MOST_DIGITS = 4
ROUNDING = 1e-6  # a score below this is fp32's noise


def number(value: object) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _to_precision(value: float, error: float, of: float) -> str:
    """Rounded as a figure `of` that size must be under this error: to its first digit, or two if that is a 1."""
    place = math.floor(math.log10(error / 1.95))
    if of:
        place = max(place, math.floor(math.log10(abs(of))) - MOST_DIGITS + 1)
    return f"{round(value, -place) + 0.0:.{max(0, -place)}f}" if abs(place) < 7 else f"{round(value, -place) + 0.0:g}"


def interval(value: float, error: float | None, *, of_a_share: bool = False) -> str:
    """A figure with no more digits than its error allows. A share's interval stays within 0 and 1."""
    if error is None or not 0 < error < math.inf or not math.isfinite(value):
        return number(value)
    if of_a_share and not error <= value <= 1 - error:
        figures = (value, max(value - error, 0), min(value + error, 1))
        shown, low, high = (_to_precision(one, min(error, 0.5), value) for one in figures)
        return f"{shown} ({low} to {high})"
    return f"{_to_precision(value, error, value)} ± {_to_precision(error, error, value)}"


def with_error(scores: Mapping[str, float], name: str) -> str:
    if name not in scores:
        return ""
    value, error = scores[name], scores.get(f"stderr/{name}")
    if abs(value) + (error or 0) < ROUNDING:
        return "0"
    return interval(value, error, of_a_share=is_share(name))


def rounded(scores: Mapping[str, float], name: str) -> str:
    """The figure of `with_error` alone."""
    return with_error(scores, name).partition(" ")[0]


def score_rows(columns: Mapping[str, Mapping[str, float]], names: Sequence[str] | None = None) -> list[list[str]]:
    """A header, then a row for each score with its standard error in every column."""
    if names is None:
        names = list(dict.fromkeys(name for one in columns.values() for name in one if not name.startswith("stderr/")))
    return [["score", *columns], *([name, *(with_error(s, name) for s in columns.values())] for name in names)]


def horizon_rows(scores: Mapping[str, float]) -> list[list[str]]:
    """PSNR, SSIM and any LPIPS beside the frozen frame's. Empty if no recording was predicted."""
    horizons = sorted(int(name.removeprefix("psnr/")) for name in scores if name.startswith("psnr/"))
    kinds = [kind for kind in BY_HORIZON if f"{kind}/1" in scores]
    rows = [[f"{ahead} ahead", *(with_error(scores, f"{kind}/{ahead}") for kind in kinds)] for ahead in horizons]
    titles = [kind.upper().replace("FROZEN_", "frozen ") for kind in kinds]
    return [["frames", *titles], *rows] if rows else []


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def is_loss(name: str) -> bool:
    is_gauge = name.startswith(("time/", "memory/"))
    return name.startswith(("mmd/", "reward/")) or (name.endswith("/loss") and not is_gauge)


def update_line(row: Mapping[str, Any], last: int, seconds_left: float, is_last_stage: bool) -> str:
    """One update's losses, gradient norm, seconds, memory and the time left."""
    losses = [f"{n} {number(v)}" for n, v in row.items() if is_loss(n)]
    memory = max((value for name, value in row.items() if name.startswith("memory/")), default=0.0)
    losses += [f"grad_norm {number(row['grad_norm'])}"] if "grad_norm" in row else []
    parts = [*losses, f"{row['time/update']:.1f} s", f"{memory:.1f} GB"]
    stage = f" {row['stage']}" if "stage" in row else ""
    left = f", {duration(seconds_left)} left{' in this stage' * (not is_last_stage)}"
    return f"update {row['update']}/{last}{stage}: {', '.join(parts)}{left}"


def markdown_text(value: object) -> str:
    """Captions and stored values must not become Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_)", r"\\\1", " ".join(str(value).split()))


def steps_text(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
