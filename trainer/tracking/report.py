"""report.html: one page that needs no other file and no network."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from trainer.storage.files import write_text
from trainer.tracking.plots import Curve, plot
from trainer.tracking.tables import score_rows

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1150px; margin: 2rem auto; padding: 0 1rem; color: #1c1c1c }
h1, td { overflow-wrap: anywhere } h2 { margin-top: 2rem }
table { border-collapse: collapse } th, td { text-align: left; padding: .25rem 1.2rem .25rem 0 }
.scores tr { border-bottom: 1px solid #ddd } .scores td { font-variant-numeric: tabular-nums }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(270px, 100%), 1fr)); gap: 1rem }
.samples { grid-template-columns: repeat(auto-fill, minmax(min(500px, 100%), 1fr)) }
figure { margin: 0 } figcaption { overflow-wrap: anywhere } small { color: #666 }
.row { display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px }
img, video { width: 100%; display: block } video { image-rendering: pixelated }
.good { background: #e3f4e6; border-left: 4px solid #2e8540; padding: .5rem 1rem }
.warning { background: #fff3cd; border-left: 4px solid #d39e00; padding: .5rem 1rem }
"""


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
    title, evaluations = escape(path.parent.name), summary["evaluations"]
    scores = [name for name in summary["best"] if not name.startswith("stderr/")]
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
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">',
        f"<style>{STYLE}</style><h1>{title}</h1>",
        f'<p class="{"good" if summary["verdict"]["ok"] else "warning"}">{escape(summary["verdict"]["text"])}</p>',
        f"<p>{summary['updates']} updates{stages}. The best weights were chosen by {escape(summary['metric'])}.</p>",
        *(f'<p class="warning">{escape(warning)}</p>' for warning in summary["warnings"][-1:]),
        "<h2>Videos</h2><p>Held-out captions. Initial and best start from the same noise.</p>",
        f'<div class="grid samples">{"".join(map(_sample, samples))}</div>',
        f"<h2>Scores</h2><p>Against held-out clips, with standard errors, {noise}. "
        "The last column is what real training clips score.</p>",
        f'<table class="scores">{_row(header, "th")}{"".join(_row(row, "td") for row in rows)}</table>',
        "<h2>Held-out scores during training</h2><p>The dashed line is real clips.</p>",
        _grid(
            {
                name: plot(name, [Curve.of(evaluations, name)], summary["floor"].get(name), boundary=boundary)
                for name in scores
            }
        ),
        "<h2>Training</h2>",
        _grid({name: plot(name, [Curve.of(metrics, name)], boundary=boundary) for name in trained}),
    ]
    write_text(path, "\n".join(parts) + "\n</html>\n")


def _row(cells: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _inline(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _grid(images: Mapping[str, bytes]) -> str:
    tags = (f'<img alt="{escape(name)} by update" src="{_inline("image/png", png)}">' for name, png in images.items())
    return f'<div class="grid">{"".join(tags)}</div>'


def _sample(sample: Sample) -> str:
    cells = (
        f'<div><video autoplay loop muted playsinline src="{_inline("video/mp4", file.read_bytes())}"></video>'
        f"<small>{escape(title)}</small></div>"
        for title, file in sample.videos.items()
    )
    name = escape(Path(sample.nearest_source or "").name)
    nearest = f"<small>Nearest training clip to the best: {name}</small>" if name else ""
    caption = f"<figcaption>{escape(sample.caption)}<br>{nearest}</figcaption>"
    return f'<figure><div class="row">{"".join(cells)}</div>{caption}</figure>'
