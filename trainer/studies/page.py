"""compare.html: the ranking with error bars, the curves overlaid, and the runs' videos side by side."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from trainer.storage.files import read_json
from trainer.studies.runs import Run
from trainer.tracking.pages import save_page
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
    histories = {name: [Curve.of(run.history, name, label) for label, run in best.items()] for name in scores}
    save_page(
        path,
        "compare.html",
        title=f"{len(runs)} runs compared",
        verdict=_verdict(runs, scores),
        caveat=caveat,
        ranking=[["rank", *scores, *differing, "state", "run"], *rows],
        bars={name: _bars(name, best) for name in scores},
        curves={name: plot(name, curves, runs[0].floor.get(name), (3.6, 3.2)) for name, curves in histories.items()},
        videos=_videos(best, differing),
    )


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


def _videos(runs: dict[str, Run], differing: Sequence[str]) -> dict[tuple[object, ...], dict[str, Path]]:
    """By their caption and all that decides their noise, then by title."""
    groups: dict[tuple[object, ...], dict[str, Path]] = defaultdict(dict)
    for label, run in runs.items():
        notes = run.folder / "samples" / "previews.json"
        title = " ".join([label, *(f"{key}={number(run.settings.get(key))}" for key in differing[:3])])
        for place, note in enumerate(read_json(notes)[:MOST_PROMPTS] if notes.is_file() else []):
            if (file := run.folder / "samples" / "best" / f"{place:02d}.mp4").is_file():
                noise = (place, note.get("video", 2 * place), *(run.settings.get(key) for key in NOISE))
                groups[note["caption"], *noise][title] = file
    return groups
