"""report.html: one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from trainer.tracking.meanings import meaning
from trainer.tracking.pages import grid, save_page, table, video
from trainer.tracking.plots import Curve, plot
from trainer.tracking.text import score_rows


@dataclass(frozen=True)
class Sample:
    caption: str
    videos: dict[str, Path]  # by column title
    nearest_source: str | None


def summary_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    best = f"best (update {summary['best_update']})"
    return score_rows({"initial": summary["initial"], best: summary["best"], "real clips": summary["floor"]})


def write_report(
    path: Path, summary: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]], samples: Sequence[Sample]
) -> None:
    evaluations = summary["evaluations"]
    scores = [name for name in summary["best"] if not name.startswith(("stderr/", "frechet_", "last/frechet_"))]
    logged = dict.fromkeys(name for row in metrics for name in row)
    trained = [
        n
        for n in logged
        if n.startswith(("mmd/", "reward/")) or n in ("continuation/loss", "grad_norm", "lr", "time/update")
    ]
    boundary = summary["adaptation_updates"]
    stages = f", of which the first {boundary} adapt, up to the dotted line in the curves" if boundary else ""
    noise = "on noise that chose no checkpoint"
    if state := summary.get("unfinished"):
        noise, stages = "on the noise that chose the best, which flatters it", f"{stages} so far; the run is {state}"
    header, *rows = summary_rows(summary)
    parts = [
        f'<p class="{"good" if summary["verdict"]["ok"] else "warning"}">{escape(summary["verdict"]["text"])}</p>',
        f"<p>{summary['updates']} updates{stages}. The best weights were chosen by {escape(summary['metric'])}.</p>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in summary["warnings"][-1:]),
        "<h2>Videos</h2><p>Held-out captions. Initial and best start from the same noise.</p>",
        f'<div class="grid samples">{"".join(map(_sample, samples))}</div>',
        f"<h2>Scores</h2><p>Against held-out clips, with standard errors, {noise}. "
        "The last column is what real training clips score.</p>",
        table(header, rows, [meaning(row[0]) for row in rows]),
        *_over_time(summary, scores),
        "<h2>Held-out scores during training</h2><p>The dashed line is real clips.</p>",
        grid(
            {
                name: plot(
                    name,
                    [Curve.of(evaluations, name)],
                    summary["floor"].get(name.removeprefix("last/")),
                    boundary=boundary,
                )
                for name in scores
            }
        ),
        "<h2>Training</h2>",
        grid({name: plot(name, [Curve.of(metrics, name)], boundary=boundary) for name in trained}),
    ]
    save_page(path, path.parent.name, parts)


def _over_time(summary: Mapping[str, Any], scores: Sequence[str]) -> list[str]:
    if not (windows := summary.get("over_time")):
        return []

    def drawn(name: str) -> bytes:
        curves = [Curve.of(rows, name, label, by="frame") for label, rows in windows.items()]
        return plot(name, curves, summary["floor"].get(name), axis="last frame of the window")

    shown = [name for name in scores if name in windows["best"][-1]]
    return [
        "<h2>Drift</h2><p>Each window of the long videos, scored by itself.</p>",
        grid({n: drawn(n) for n in shown}),
    ]


def _sample(sample: Sample) -> str:
    cells = (video(title, file) for title, file in sample.videos.items())
    name = escape(Path(sample.nearest_source or "").name)
    nearest = f"<small>Nearest training clip to the best: {name}</small>" if name else ""
    caption = f"<figcaption>{escape(sample.caption)}<br>{nearest}</figcaption>"
    return f'<figure><div class="row">{"".join(cells)}</div>{caption}</figure>'
