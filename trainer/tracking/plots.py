"""Curves as PNG images."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trainer.tracking.goals import is_share


@dataclass(frozen=True)
class Curve:
    updates: Sequence[float]
    values: Sequence[float]
    errors: Sequence[float] | None = None
    label: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], name: str, label: str | None = None, by: str = "update") -> "Curve":
        rows = [row for row in rows if row.get(name) is not None]
        errors = [row.get(f"stderr/{name}") or 0.0 for row in rows]
        return cls([row[by] for row in rows], [row[name] for row in rows], errors if any(errors) else None, label)


def plot(
    title: str,
    curves: Sequence[Curve],
    floor: float | None = None,
    size: tuple[float, float] = (3.6, 2.5),
    boundaries: Sequence[int] = (),
    axis: str = "update",
) -> bytes:
    has_legend = any(curve.label for curve in curves)
    # A fitted layout draws everything twice, and a report has dozens of plots.
    figure = Figure(figsize=size, dpi=130, layout="constrained" if has_legend else None)
    axes = figure.subplots() if has_legend else figure.add_axes((0.18, 0.17, 0.79, 0.72))
    for curve in curves:
        marker = "o" if len(curve.updates) < 30 else None
        axes.errorbar(curve.updates, curve.values, curve.errors, marker=marker, markersize=3, label=curve.label)
    if floor is not None:
        axes.axhline(floor, color="grey", linestyle="--", linewidth=1)
    for boundary in boundaries:
        axes.axvline(boundary, color="grey", linestyle=":", linewidth=1)
    if has_legend:
        for text in figure.legend(loc="outside lower center", fontsize=7, frameon=False, ncols=2).get_texts():
            text.set_parse_math(False)  # a $ in a user's override is not mathematics
    if is_share(title):
        axes.set_ylim(0, 1)
    axes.set_title(title, fontsize=10, parse_math=False, y=1)
    axes.set_xlabel(axis, fontsize=8)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def bars(
    title: str, labels: Sequence[str], values: Sequence[float], errors: Sequence[float], floor: float | None
) -> bytes:
    """A point with its interval for each label, the first on top."""
    figure = Figure(figsize=(3.6, 0.9 + 0.22 * len(labels)), dpi=130, layout="constrained")
    axes = figure.subplots()
    for place, (value, error) in enumerate(zip(values, errors, strict=True)):
        axes.errorbar(value, -place, xerr=error, marker="o", markersize=4, capsize=3)
    if floor is not None:
        axes.axvline(floor, color="grey", linestyle="--", linewidth=1)
    axes.set_yticks(range(0, -len(labels), -1), labels, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    if is_share(title):
        axes.set_xlim(0, 1)
    axes.set_ylim(0.4 - len(labels), 0.6)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
