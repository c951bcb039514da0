"""report.html: the verdict, the videos, the scores and the curves of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.tracking.goals import BY_HORIZON, LAST, main_scores
from trainer.tracking.pages import save_page
from trainer.tracking.plots import Curve, plot
from trainer.tracking.text import horizon_rows, is_loss, score_rows, with_error

KINDS_OF_PROMPT = {True: "Training also used this caption.", False: "Training never used this caption.", None: ""}


@dataclass(frozen=True)
class Sample:
    caption: str
    videos: dict[str, Path]  # by column title
    stages: dict[str, Path]  # at the start, and at the end of each
    nearest: str
    was_trained_on: bool | None  # the caption; None if it is none, or that is not known

    @property
    def kind(self) -> str:
        return KINDS_OF_PROMPT[self.was_trained_on]


def summary_rows(summary: Mapping[str, Any], names: Sequence[str] | None = None) -> list[list[str]]:
    """Of the main scores, unless others are named."""
    columns = {"before": summary["initial"], "after": summary["best"], "real": summary["floor"]}
    return score_rows(columns, main_scores(summary["best"]) if names is None else names)


def reasons_of(summary: Mapping[str, Any]) -> list[str]:
    """The verdict's, and what the run said on the way about how to read its results."""
    return [*summary["verdict"]["reasons"], *summary["caveats"], *summary["warnings"][-1:]]


def comparison_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """The student beside the original model. Empty for a run that has none."""
    if not (compared := summary.get("comparison")):
        return []
    name = "judge" if "judge" in summary["best"] else "patch_distance"
    rows = [["model", "steps", f"{name}, lower is better", "samples", "seconds a sample", "timed on"]]
    for one in compared:
        score, seconds = with_error(one["scores"], name), f"{one['seconds']:.2g}"
        rows.append([one["model"], str(one["steps"]), score, str(one["samples"]), seconds, one["machine"]])
    return rows


def stage_ends(summary: Mapping[str, Any]) -> dict[str, int]:
    """The evaluated updates to compare, by column title. None for a run of one stage."""
    scored = {scores["update"] for scores in summary["evaluations"]}
    ends = {"start": 0} | {f"after {name}": end for name, end in summary["stages"].items()}
    return {title: end for title, end in ends.items() if end in scored} if len(ends) > 2 else {}


def _chosen(summary: Mapping[str, Any]) -> str:
    """Which weights "after" stands for."""
    best, updates = summary["best_update"], summary["updates"]
    state = f" The run is {summary['unfinished']}." if "unfinished" in summary else ""
    if best == updates or summary["metric"] == "update":
        return f'"After" has the weights of update {best}, the last that was scored.{state}'
    return f'"After" has the weights of update {best} of {updates}, which had the best {summary["metric"]}.{state}'


def _evaluations(summary: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The start and the best weights were scored again on fresh noise. A page shows only those second scores."""
    again = {summary["best_update"]: summary["best"], 0: summary["initial"]}
    return [{**scores, **again.get(scores["update"], {})} for scores in summary["evaluations"]]


def write_report(
    path: Path, summary: Mapping[str, Any], metrics: Sequence[Mapping[str, Any]], samples: Sequence[Sample], codec: Any
) -> None:
    evaluations, floor, ends = _evaluations(summary), summary["floor"], list(summary["stages"].values())[:-1]
    main = main_scores(summary["best"])
    left_out = ("stderr/", "frechet_", "last/frechet_", *(f"{kind}/" for kind in BY_HORIZON))
    others = [name for name in summary["best"] if name not in main and not name.startswith(left_out)]
    tracked = [name for name in (*main, *others) if all(name in scores for scores in evaluations)]
    logged = dict.fromkeys(name for row in metrics for name in row)
    trained = [name for name in logged if is_loss(name) or name in ("lr", "time/update")]
    by_update, windows = {one["update"]: one for one in evaluations}, summary.get("over_time")
    stages = {title: by_update[end] for title, end in stage_ends(summary).items()}

    def over_time(name: str) -> bytes:
        labels = {"initial": "before", "best": "after"}
        curves = [Curve.of(rows, name, labels[kind], by="frame") for kind, rows in (windows or {}).items()]
        return plot(name, curves, floor.get(name), axis="last frame of the window")

    def over_updates(name: str) -> bytes:
        return plot(name, [Curve.of(evaluations, name)], floor.get(name.removeprefix(LAST)), boundaries=ends)

    save_page(
        path,
        "report.html",
        title=path.parent.name,
        summary=summary,
        reasons=reasons_of(summary),
        chosen=_chosen(summary),
        samples=samples,
        codec=codec,
        main_scores=summary_rows(summary),
        other_scores=summary_rows(summary, others),
        comparison=comparison_rows(summary),
        horizons=horizon_rows(summary["best"]),
        stages=stages and score_rows(stages, [name for name in main if name in tracked]),
        drift={name: over_time(name) for name in main if windows and name in windows["best"][-1]},
        held_out={name: over_updates(name) for name in tracked if name in (*main, "mmd", summary["metric"])},
        training={name: plot(name, [Curve.of(metrics, name)], boundaries=ends) for name in (*trained, "grad_norm")},
    )
