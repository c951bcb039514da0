"""What a study found: each arm's scores beside what it spent."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from trainer.evaluation.fidelity import OVER_FROZEN
from trainer.storage.files import write_text
from trainer.storage.run_folder import RunFolder
from trainer.studies.arms import explanation
from trainer.studies.comparison import ArmsCompared, Run
from trainer.studies.tables import as_latex, as_markdown, write_csv
from trainer.tracking.goals import main_scores, titled
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.text import markdown_text, text_table

log = logging.getLogger(__name__)

COSTS = ["updates", "seconds", "flops"]
LEADING = ("judge", "last/judge", "patch_distance", "last/patch_distance", "motion", "last/motion", "replay/gain")
EQUAL = {"flops": "arithmetic", "seconds": "time"}
LEADING_KINDS = ("shapes/", "fvd/", "jedi/")


def with_costs(folder: RunFolder, start: RunFolder, flops: Mapping[str, float]) -> Run:
    """A run, with what it had spent since its `start` at each evaluation. `flops` are of one update of each stage."""
    run, first = Run.read(folder), start.status()["update"]
    rows = MetricsFile(folder / "metrics.jsonl").rows()[first:]
    only_stage = next(iter(flops))  # a run of one stage does not name it
    seconds = [0.0, *itertools.accumulate(row["time/update"] for row in rows)]
    counted = [0.0, *itertools.accumulate(flops[row.get("stage", only_stage)] for row in rows)]
    history = [
        scores | {"seconds": seconds[scores["update"] - first], "flops": counted[scores["update"] - first]}
        for scores in run.history
        if scores["update"] >= first
    ]
    spent = {"updates": len(rows), "seconds": seconds[-1], "flops": counted[-1]}
    return replace(run, scores=spent | run.scores, history=history)


def write_findings(out: Path, arms: dict[str, list[Run]], equal: str) -> None:
    rows = [{"arm": arm, "seed": run.settings["seed"], **run.scores} for arm, runs in arms.items() for run in runs]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(out / "results.csv", rows, columns)
    shared = [name for name in columns[2:] if not name.startswith("stderr/") and all(name in row for row in rows)]
    leading = [name for name in LEADING if name in shared] + [name for name in shared if name.startswith(LEADING_KINDS)]
    if OVER_FROZEN in shared:  # it names the winner among students that start from a picture, and so predict
        predicts = all(run.settings.get("picture.share") == 1 for runs in arms.values() for run in runs)
        leading.insert(0 if predicts else len(leading), OVER_FROZEN)
    scores = list(dict.fromkeys([*COSTS, *leading, *shared]))
    comparison = ArmsCompared(arms, leading, equal)
    equality = f"Each arm had the same {EQUAL[equal]} after a shared start."
    (answer, reasons), tables = comparison.finding(), comparison.tables(scores)
    opening = markdown_text(f"{answer} {equality} {comparison.method}")
    write_text(out / "results.md", "\n".join([opening + "\n", *map(as_markdown, tables)]))
    write_text(out / "results.tex", "\n".join(map(as_latex, tables)))
    comparison.write_page(out / "study.html", out.name, [equality], scores, {arm: explanation(arm) for arm in arms})
    header, *main = comparison.beside_real_clips(main_scores(shared))
    log.info("\n%s", "\n  - ".join([answer, *reasons, equality, comparison.method]))
    log.info("\n%s", text_table([header, *([titled(name), *values] for name, *values in main)]))
    log.info("\nThe page is %s, beside the tables.", out / "study.html")
