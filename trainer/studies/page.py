"""compare.html: the ranking with error bars, the curves overlaid, and the runs' videos side by side."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from trainer.storage.files import read_json
from trainer.studies.runs import Run
from trainer.tracking.meanings import meaning
from trainer.tracking.pages import grid, save_page, table, video
from trainer.tracking.plots import Curve, bars, plot
from trainer.tracking.text import number, with_error

MOST_SHOWN = 10
MOST_PROMPTS = 6
NOISE = ("eval.seed", "eval.prompts", "video.height", "video.width", "sampler.chunk_frames")


def write_comparison(
    path: Path, runs: Sequence[Run], differing: Sequence[str], scores: Sequence[str], caveat: str
) -> None:
    """`runs` are ranked by the first of `scores`."""
    rows = [
        [
            f"#{rank}",
            *(with_error(run.scores, name) for name in scores),
            *(number(run.settings.get(k)) for k in differing),
            run.state,
            run.name,
        ]
        for rank, run in enumerate(runs, 1)
    ]
    best = {f"#{rank}": run for rank, run in enumerate(runs[:MOST_SHOWN], 1)}
    parts = [
        f'<p class="good">{escape(_verdict(runs, scores))}</p>',
        *[f'<p class="warning">{escape(caveat)}</p>'] * bool(caveat),
        table(["rank", *scores, *differing, "state", "run"], rows),
        *(f"<small>{escape(name)}: {escape(meaning(name))}</small><br>" for name in scores),
        "<h2>Scores</h2><p>Standard errors leave out the luck of a seed. The dashed line is real clips.</p>",
        grid({name: _bars(name, best) for name in scores}),
        "<h2>During training</h2>",
        grid(
            {
                name: plot(
                    name,
                    [Curve.of(run.history, name, label) for label, run in best.items()],
                    runs[0].floor.get(name),
                    (3.6, 3.2),
                )
                for name in scores
            }
        ),
        "<h2>Videos</h2><p>The best weights of each run that has a report. A group shares its prompt and noise.</p>",
        *_videos(best, differing),
    ]
    save_page(path, f"{len(runs)} runs compared", parts)


def _verdict(runs: Sequence[Run], scores: Sequence[str]) -> str:
    scored = [run for run in runs if scores and scores[0] in run.scores]
    if len(scored) < 2:
        return "Fewer than two runs have a score yet."
    name, (first, second) = scores[0], scored[:2]
    error = math.hypot(*(run.scores.get(f"stderr/{name}", math.inf) for run in (first, second)))
    is_clear = abs(first.scores[name] - second.scores[name]) > 2 * error
    lead = "by more than" if is_clear else "but it could be chance: the lead is within"
    return f"{first.name} ranks first by {name}, {lead} two standard errors."


def _bars(name: str, runs: dict[str, Run]) -> bytes:
    values, errors = (
        [run.scores.get(key, gap) for run in runs.values()] for key, gap in ((name, math.nan), (f"stderr/{name}", 0))
    )
    return bars(name, list(runs), values, errors, next(iter(runs.values())).floor.get(name))


def _videos(runs: dict[str, Run], differing: Sequence[str]) -> Iterator[str]:
    groups: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for label, run in runs.items():
        notes = run.folder / "samples" / "previews.json"
        title = " ".join([label, *(f"{key}={number(run.settings.get(key))}" for key in differing[:3])])
        for place, note in enumerate(read_json(notes)[:MOST_PROMPTS] if notes.is_file() else []):
            if (file := run.folder / "samples" / "best" / f"{place:02d}.mp4").is_file():
                noise = (place, note.get("video", 2 * place), *(run.settings.get(key) for key in NOISE))
                groups[note["caption"], *noise].append(video(title, file))
    for (caption, *_), cells in groups.items():
        row = f'<div class="trials">{"".join(cells)}</div>'
        yield f"<figure><figcaption>{escape(str(caption))}</figcaption>{row}</figure>"
