"""What a study found: each score over the seeds, and its paired difference from the first arm's."""

import itertools
import logging
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainer.storage.files import read_json, write_text
from trainer.storage.run_folder import RunFolder
from trainer.studies.intervals import Interval
from trainer.studies.tables import as_latex, as_markdown, write_csv
from trainer.tracking.goals import badness
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.pages import save_page
from trainer.tracking.plots import Curve, bars, plot
from trainer.tracking.text import markdown_text, text_table

log = logging.getLogger(__name__)

LEADING = ("judge", "last/judge", "patch_distance", "last/patch_distance", "motion", "last/motion", "replay/gain")
LEADING_KINDS = ("shapes/", "fvd/", "jedi/")
MOST_PROMPTS = 6


@dataclass(frozen=True)
class Outcome:
    arm: str
    seed: int
    folder: Path
    scores: dict[str, float]  # of the last weights, on fresh noise
    floor: dict[str, float]
    history: list[dict[str, float]]  # each evaluation since the start, with what had been spent by then

    @classmethod
    def of(cls, arm: str, seed: int, folder: RunFolder, flops: Mapping[str, float], start: RunFolder) -> "Outcome":
        """`flops` are of one update of each stage."""
        summary, first = read_json(folder / "summary.json"), start.status()["update"]
        rows = MetricsFile(folder / "metrics.jsonl").rows()[first:]
        seconds = [0.0, *itertools.accumulate(row["time/update"] for row in rows)]
        counted = [0.0, *itertools.accumulate(flops[row.get("stage") or next(iter(flops))] for row in rows)]
        history = [
            scores | {"seconds": seconds[scores["update"] - first], "flops": counted[scores["update"] - first]}
            for scores in summary["evaluations"]
            if scores["update"] >= first
        ]
        spent = {"updates": len(rows), "seconds": seconds[-1], "flops": counted[-1]}
        return cls(arm, seed, folder.path, spent | summary["best"], summary["floor"], history)


def write_findings(out: Path, outcomes: Sequence[Outcome], equal: str) -> None:
    rows = [{"arm": one.arm, "seed": one.seed, **one.scores} for one in outcomes]
    write_csv(out / "results.csv", rows, list(dict.fromkeys(name for row in rows for name in row)))
    arms = defaultdict[str, list[Outcome]](list)
    for one in outcomes:
        arms[one.arm].append(one)
    names = [n for n in outcomes[0].scores if not n.startswith("stderr/") and all(n in one.scores for one in outcomes)]
    leading = [n for n in LEADING if n in names] + [n for n in names if n.startswith(LEADING_KINDS)]
    names = list(dict.fromkeys([*names[:3], *leading, *names[3:]]))
    (control, theirs), *others = arms.items()
    means = [["score", *arms], *([n, *(str(_mean(own, n)) for own in arms.values())] for n in names)]
    paired = [["score", *(f"{arm} less {control}" for arm, _ in others)]]
    paired += [[name, *(_difference(own, theirs, name) for _, own in others)] for name in leading]
    seeds = len(theirs)
    method = f"Each arm had the same {equal} after a shared start. " + (
        f"Means over {seeds} seeds, with 95% intervals."
        if seeds > 1
        else "One seed gives no interval, so no difference is sure."
    )
    tables = [means, *[paired] * bool(others)]
    write_text(out / "results.md", "\n".join([markdown_text(method) + "\n", *map(as_markdown, tables)]))
    write_text(out / "results.tex", "\n".join(map(as_latex, tables)))
    floor = outcomes[0].floor
    save_page(
        out / "study.html",
        "study.html",
        title=out.name,
        method=method,
        means=means,
        paired=paired if others else None,
        bars={name: _bars(name, arms, floor) for name in leading},
        curves={
            name: plot(name, _curves(name, arms, equal), floor.get(name), (3.6, 3.2), axis=equal) for name in leading
        },
        videos=_videos({arm: own[0] for arm, own in arms.items()}),
    )
    shown = [text_table(means[: 4 + len(leading)]), *[text_table(paired)] * bool(others)]
    log.info("\n%s\n\n%s\nThe page is %s, beside the tables.", "\n\n".join(shown), method, out / "study.html")


def _mean(own: Sequence[Outcome], name: str) -> Interval:
    return Interval.of([one.scores[name] for one in own])


def _difference(own: Sequence[Outcome], control: Sequence[Outcome], name: str) -> str:
    pairs = list(zip(own, control, strict=True))
    worse = Interval.of(
        [badness(name, a.scores[name], a.floor) - badness(name, b.scores[name], b.floor) for a, b in pairs]
    )
    word = "within the noise" if not worse.excludes_zero else "worse" if worse.mean > 0 else "better"
    return f"{Interval.of([a.scores[name] - b.scores[name] for a, b in pairs])} ({word})"


def _bars(name: str, arms: Mapping[str, Sequence[Outcome]], floor: Mapping[str, float]) -> bytes:
    means = [_mean(own, name) for own in arms.values()]
    reaches = [one.reach if one.reach < float("inf") else 0.0 for one in means]
    return bars(name, [arm[:24] for arm in arms], [one.mean for one in means], reaches, floor.get(name))


def _curves(name: str, arms: Mapping[str, Sequence[Outcome]], cost: str) -> list[Curve]:
    curves = []
    for arm, own in arms.items():
        steps = zip(*(one.history for one in own), strict=False)
        means = [
            {key: statistics.fmean(s[key] for s in step) for key in (cost, name)}
            for step in steps
            if all(name in s for s in step)
        ]
        curves.append(Curve.of(means, name, arm[:30], by=cost))
    return curves


def _videos(arms: Mapping[str, Outcome]) -> list[tuple[str, dict[str, Path]]]:
    first = next(iter(arms.values())).folder / "samples"
    groups = []
    for place, note in enumerate(read_json(first / "previews.json")[:MOST_PROMPTS]):
        folders = {"real": first / "reference"} | {arm: one.folder / "samples/best" for arm, one in arms.items()}
        files = {title: folder / f"{place:02d}.mp4" for title, folder in folders.items()}
        groups.append((note["caption"], {title: file for title, file in files.items() if file.is_file()}))
    return groups
