"""Curves as PNG images."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


@dataclass(frozen=True)
class Curve:
    updates: Sequence[float]
    values: Sequence[float]
    errors: Sequence[float] | None = None
    label: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]], name: str, label: str | None = None) -> "Curve":
        rows = [row for row in rows if row.get(name) is not None]
        errors = [row.get(f"stderr/{name}") or 0.0 for row in rows]
        return cls([row["update"] for row in rows], [row[name] for row in rows], errors if any(errors) else None, label)


def plot(
    title: str,
    curves: Sequence[Curve],
    floor: float | None = None,
    size: tuple[float, float] = (3.6, 2.5),
    boundary: int = 0,
) -> bytes:
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    axes = figure.subplots()
    for curve in curves:
        marker = "o" if len(curve.updates) < 30 else None
        axes.errorbar(curve.updates, curve.values, curve.errors, marker=marker, markersize=3, label=curve.label)
    if floor is not None:
        axes.axhline(floor, color="grey", linestyle="--", linewidth=1)
    if boundary:
        axes.axvline(boundary, color="grey", linestyle=":", linewidth=1)
    if any(curve.label for curve in curves):
        for text in figure.legend(loc="outside lower center", fontsize=7, frameon=False, ncols=2).get_texts():
            text.set_parse_math(False)  # a $ in a user's override is not mathematics
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_xlabel("update", fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
