"""Groups of runs beside each other: the tables and the page of both a study and `scripts.compare`."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.config.keys import flattened
from trainer.config.migrations import migrated
from trainer.config.trust import is_at_home
from trainer.storage.files import read_json
from trainer.storage.run_folder import RunFolder, require_contained
from trainer.tracking.goals import badness, is_share, main_scores, titled
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.pages import save_page
from trainer.tracking.plots import Curve, bars, plot
from trainer.tracking.text import interval, with_error

CONFIDENCE = 0.95
MOST_PROMPTS = 6
NOISE = ("eval.seed", "eval.prompts", "video.height", "video.width", "sampler.chunk_frames")  # what decides a video's
Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    folder: Path
    state: str
    settings: dict[str, Any]
    scores: dict[str, float]  # of the best weights if it has finished, else of the latest evaluation
    floor: dict[str, float]
    history: list[Row]

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        require_contained(folder.path, own_folders=is_at_home(folder))
        state, settings = folder.state(), flattened(migrated(folder.config()))
        if state == "finished":
            summary = read_json(folder / "summary.json")
            return cls(folder.path, state, settings, summary["best"], summary["floor"], summary["evaluations"])
        history = []
        for row in MetricsFile(folder / "metrics.jsonl").rows():
            scores = {key.removeprefix("eval/"): value for key, value in row.items() if key.startswith("eval/")}
            if scores:
                history.append({"update": row["update"], **scores})
        latest = {key: value for key, value in history[-1].items() if key != "update"} if history else {}
        return cls(folder.path, state, settings, latest, {}, history)


class Interval(NamedTuple):
    mean: float
    half_width: float  # infinite if it is not known

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        """Student's."""
        if len(values) < 2:
            return cls(values[0], math.inf)
        error = statistics.stdev(values) / math.sqrt(len(values))
        return cls(statistics.fmean(values), t_quantile(len(values) - 1) * error)

    @property
    def is_clear_of_zero(self) -> bool:
        return abs(self.mean) > self.half_width

    def of_score(self, score: str) -> str:
        return interval(*self, of_a_share=is_share(score))


def t_quantile(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density is cos(angle) ** (freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def mean_of(runs: Sequence[Run], score: str) -> Interval | None:
    """Over the seeds. A single run has only the noise of its evaluation."""
    scored = [run.scores for run in runs if score in run.scores]
    if len(scored) == 1:
        factor = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
        return Interval(scored[0][score], factor * scored[0].get(f"stderr/{score}", math.inf))
    return Interval.of([scores[score] for scores in scored]) if scored else None


def _paired(runs: Sequence[Run], control: Sequence[Run], score: str) -> list[tuple[Run, Run]]:
    theirs = {run.settings["seed"]: run for run in control if score in run.scores}
    own = [run for run in runs if score in run.scores]
    return [(run, theirs[run.settings["seed"]]) for run in own if run.settings["seed"] in theirs]


def _how_much_worse(pairs: Sequence[tuple[Run, Run]], score: str) -> Interval:
    gaps = [badness(score, a.scores[score], a.floor) - badness(score, b.scores[score], b.floor) for a, b in pairs]
    return Interval.of(gaps)


def difference(runs: Sequence[Run], control: Sequence[Run], score: str) -> str:
    """Paired by seed, with whether it is better or worse than the `control`."""
    pairs = _paired(runs, control, score)
    if not pairs:
        return "no seed in common"
    worse = _how_much_worse(pairs, score)
    word = "worse" if worse.mean > 0 else "better"
    if not worse.is_clear_of_zero:
        word = "within the noise" if len(pairs) > 1 else "one seed"
    mean, half_width = Interval.of([a.scores[score] - b.scores[score] for a, b in pairs])
    if is_share(score) and abs(mean) + half_width > 1 and len(pairs) > 1:
        return f"{mean:.1f}, from {max(mean - half_width, -1):.1f} to {min(mean + half_width, 1):.1f} ({word})"
    return f"{interval(mean, half_width)} ({word})"


def rank_of(runs: Sequence[Run], score: str) -> float:
    """Lower is better."""
    mean = mean_of(runs, score)
    return math.inf if mean is None else badness(score, mean.mean, runs[0].floor)


@dataclass(frozen=True)
class ArmsCompared:
    groups: dict[str, list[Run]]  # by label, a run for each seed. The first group is the control
    leading: list[str]  # the scores that get a difference and plots. The first names the winner
    axis: str = "update"  # of the runs' histories

    @property
    def method(self) -> str:
        seeds = sorted({len(runs) for runs in self.groups.values()})
        single = "A single seed's interval covers only the noise of its evaluation, and no difference from it is sure."
        if seeds == [1]:
            return f"Intervals are at 95%. {single}"
        told = f"Means are over {' or '.join(map(str, seeds))} seeds, with 95% intervals."
        return f"{told} {single}" if 1 in seeds else told

    def finding(self) -> tuple[str, list[str]]:
        """Which group won and how surely, in one sentence, and how each of the others stands to it."""
        metric = self.leading[0] if self.leading else ""
        scored = [label for label, runs in self.groups.items() if mean_of(runs, metric)]
        if len(scored) < 2:
            return "There is no winner yet, since fewer than two settings have a score.", []
        leader, *others = sorted(scored, key=lambda label: rank_of(self.groups[label], metric))
        close, reasons, seeds = [], [], 0
        for label in others:
            pairs = _paired(self.groups[label], self.groups[leader], metric)
            seeds = max(seeds, len(pairs))
            gap = _how_much_worse(pairs, metric) if pairs else Interval(0, math.inf)
            if gap.is_clear_of_zero and gap.mean > 0:
                reasons.append(f"{label} is clearly behind, by {interval(*gap)}.")
                continue
            close.append(label)
            if len(pairs) > 1:
                reasons.append(f"{label} is behind by only {interval(*gap)}, which is within the noise.")
            elif pairs:
                reasons.append(f"{label} is behind by {gap.mean:.2g} on the one seed.")
            else:
                reasons.append(f"{label} has no seed in common with it.")
        by = f'on "{titled(metric)}"'
        if not close:
            return f"{leader} won: {by} it beats every other setting, with 95% confidence.", reasons
        if seeds < 2:
            return f"{leader} leads {by}, but one seed cannot tell a lead from noise.", reasons
        return f"Nothing won clearly: {leader} leads {by}, but is within the noise of {' and '.join(close)}.", reasons

    def means(self, scores: Sequence[str]) -> list[list[str]]:
        rows = [["score", *self.groups]]
        for score in scores:
            means = [mean_of(runs, score) for runs in self.groups.values()]
            rows.append([score, *(mean.of_score(score) if mean else "" for mean in means)])
        return rows

    def beside_real_clips(self, scores: Sequence[str]) -> list[list[str]]:
        header, *rows = self.means(scores)
        (first, *_), *_ = self.groups.values()
        return [[*header, "real"], *([*row, with_error(first.floor, row[0])] for row in rows)]

    def _pairs(self, score: str) -> list[list[str]]:
        rows = [["", *self.groups]]
        for label, runs in self.groups.items():
            rows.append([label, *("" if one is runs else difference(runs, one, score) for one in self.groups.values())])
        return rows

    def tables(self, scores: Sequence[str]) -> list[list[list[str]]]:
        """The means of these scores and, if there are several groups, the differences in the leading ones."""
        (control, theirs), *others = self.groups.items()
        if not others:
            return [self.means(scores)]
        rows = [[score, *(difference(runs, theirs, score) for _, runs in others)] for score in self.leading]
        return [self.means(scores), [["score", *(f"{label} less {control}" for label, _ in others)], *rows]]

    def write_page(
        self, path: Path, title: str, notes: Sequence[str], scores: Sequence[str], explained: Mapping[str, str]
    ) -> None:
        """The `notes` follow the reasons. A group may be `explained` by a sentence that goes on from its label."""
        (answer, reasons), metric = self.finding(), self.leading[0] if self.leading else ""
        main = list(dict.fromkeys([*self.leading[:1], *main_scores(scores)]))
        folders = [
            [label, str(run.settings["seed"]), run.state, os.path.relpath(run.folder, path.parent)]
            for label, runs in self.groups.items()
            for run in runs
        ]
        save_page(
            path,
            "compare.html",
            title=title,
            answer=answer,
            reasons=[*reasons, *notes, self.method],
            explained=explained,
            metric=metric,
            pairs=metric and len(self.groups) > 1 and self._pairs(metric),
            main_scores=self.beside_real_clips(main),
            other_scores=self.beside_real_clips([score for score in scores if score not in main]),
            bars={score: self._bars(score) for score in self.leading},
            curves={score: self.curves(score, (3.6, 3.2)) for score in self.leading},
            videos=self._videos(),
            runs=[["group", "seed", "state", "folder"], *folders],
        )

    def _floor(self, score: str) -> float | None:
        return next(iter(self.groups.values()))[0].floor.get(score)

    def _bars(self, score: str) -> bytes:
        means = [mean_of(runs, score) or Interval(math.nan, 0) for runs in self.groups.values()]
        widths = [one.half_width if math.isfinite(one.half_width) else 0.0 for one in means]
        labels = [label[:24] for label in self.groups]
        return bars(score, labels, [one.mean for one in means], widths, self._floor(score))

    def curves(self, score: str, size: tuple[float, float]) -> bytes:
        """Each group's mean, evaluation by evaluation."""
        curves = []
        for label, runs in self.groups.items():
            points = []
            for rows in zip(*(run.history for run in runs), strict=False):
                if all(row.get(score) is not None for row in rows):
                    points.append({key: statistics.fmean(row[key] for row in rows) for key in (self.axis, score)})
            curves.append(Curve.of(points, score, label[:30], by=self.axis))
        return plot(score, curves, self._floor(score), size, axis=self.axis)

    def _videos(self) -> list[tuple[str, dict[str, Path]]]:
        """Of each group's first run, in rows that share their caption and their noise."""
        rows: dict[tuple[Any, ...], dict[str, Path]] = defaultdict(dict)
        for label, (run, *_) in self.groups.items():
            samples = run.folder / "samples"
            notes = read_json(samples / "previews.json") if (samples / "previews.json").is_file() else []
            for place, note in enumerate(notes[:MOST_PROMPTS]):
                noise = (place, note.get("video", 2 * place), *(run.settings.get(key) for key in NOISE))
                for title, folder in (("references", "reference"), (label, "best")):
                    for file in (samples / folder).glob(f"{place:02d}.*"):
                        rows[note["caption"], *noise].setdefault(title, file)
        return [(key[0], files) for key, files in rows.items()]
