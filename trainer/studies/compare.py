"""Ranking runs by a held-out score."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from trainer.cli.commands import Compare
from trainer.config.keys import KERNEL, matches
from trainer.config.schema import has
from trainer.errors import UserError
from trainer.storage.files import atomic
from trainer.storage.run_folder import RunFolder
from trainer.studies.comparison import ArmsCompared, Row, Run, rank_of
from trainer.studies.tables import write_csv
from trainer.tracking.text import number, text_table

INCIDENTAL = ("run", "wandb", "data.cache", "origin")
SHOWN = ("mmd", "judge", "patch_distance")
MOST_GROUPS = 10  # in the tables and the plots; the CSV files have all
OTHER_KERNELS = (
    "These runs have different kernels, so their MMDs do not compare. Rank by metric=patch_distance or judge."
)


def compare(options: Compare) -> None:
    source, out = Path(options.source), Path(options.out or options.source)
    folders = [RunFolder(file.parent) for file in sorted(source.rglob("status.json"))]
    runs = [Run.read(folder) for folder in folders if folder.exists]
    if not runs:
        raise UserError(f"{source} holds no runs. Give a sweep's folder, or the folder that has your runs in it.")
    names = list(dict.fromkeys(name for run in runs for name in run.scores))
    scores = [name for name in names if not name.startswith("stderr/")]
    keys = dict.fromkeys(key for run in runs for key in run.settings if not matches(key, INCIDENTAL))
    differing = [key for key in keys if len({json.dumps(run.settings.get(key)) for run in runs}) > 1]
    shares_kernel = not any(has(key, KERNEL) for key in differing)
    metric = options.metric or _default_metric(runs, shares_kernel)
    if scores and metric not in scores:
        raise UserError(f"No run has the score {metric}. Choose from: {', '.join(scores)}.")
    shown = [name for name in dict.fromkeys((metric, *SHOWN)) if name in scores]

    rows = []
    for run in sorted(runs, key=lambda run: rank_of([run], metric)):
        settings = {key: run.settings.get(key) for key in differing}
        rows.append({"run": str(run.folder.relative_to(source)), "state": run.state, **settings, **run.scores})
    write_csv(out / "compare.csv", rows, ["run", "state", *differing, *names])
    columns = ["state", *differing, *shown, "run"]
    print(text_table([columns, *([number(row.get(column)) for column in columns] for row in rows)]))

    varied = [key for key in differing if key != "seed"]
    groups = _ranked_groups(runs, varied, metric)
    comparison = ArmsCompared(dict(list(groups.items())[:MOST_GROUPS]), shown)
    if "seed" in differing:
        over_seeds = [_over_seeds(group, varied, shown) for group in groups.values()]
        write_csv(out / "compare_seeds.csv", over_seeds, list(dict.fromkeys(key for row in over_seeds for key in row)))
        print("", *map(text_table, comparison.tables(shown)), comparison.method, sep="\n\n")
    notes = [OTHER_KERNELS] if "mmd" in metric and not shares_kernel else []
    comparison.write_page(out / "compare.html", f"{len(runs)} runs compared", notes, scores, {})
    with atomic(out / "compare.png") as partial:
        partial.write_bytes(comparison.curves(metric, (8, 5.5)))
    answer, reasons = comparison.finding()
    print(
        "",
        "\n  - ".join([answer, *reasons, *notes]),
        f"Wrote compare.html, compare.csv and compare.png to {out}.",
        sep="\n",
    )


def _default_metric(runs: Sequence[Run], shares_kernel: bool) -> str:
    """The runs' own, unless it ranks nothing or means another thing in each."""
    own = str(runs[0].settings["eval.metric"])
    if own != "update" and (shares_kernel or "mmd" not in own):
        return own
    judges = {json.dumps({k: v for k, v in run.settings.items() if matches(k, ["judge"])}) for run in runs}
    return (
        "judge" if len(judges) == 1 and all("judge" in run.scores for run in runs if run.scores) else "patch_distance"
    )


def _ranked_groups(runs: Sequence[Run], keys: Sequence[str], metric: str) -> dict[str, list[Run]]:
    """The runs that differ only in their seed, under their rank and the first of the `keys` that set them apart."""
    alike = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.settings["seed"]):
        alike[json.dumps([run.settings.get(key) for key in keys])].append(run)
    groups = {}
    for place, group in enumerate(sorted(alike.values(), key=lambda group: rank_of(group, metric)), 1):
        groups[" ".join([f"#{place}", *(f"{key}={number(group[0].settings.get(key))}" for key in keys[:3])])] = group
    return groups


def _over_seeds(group: Sequence[Run], keys: Sequence[str], scores: Sequence[str]) -> Row:
    row = {key: group[0].settings.get(key) for key in keys} | {"seeds": len(group)}
    for name in scores:
        values = [run.scores[name] for run in group if name in run.scores]
        if values:
            row[name] = statistics.fmean(values)
            row[f"sd/{name}"] = statistics.stdev(values) if len(values) > 1 else None
    return row
