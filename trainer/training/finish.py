"""The end of a run: exports, scores on fresh noise, the summary and the report."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from trainer.assembly.job import Job
from trainer.checkpoint.store import Checkpoint
from trainer.evaluation.evaluator import FRESH
from trainer.evaluation.scores import Scores
from trainer.evaluation.verdict import verdict
from trainer.export.results import FINAL, PREVIEWS, summary_of, write_page
from trainer.export.writers import export_run
from trainer.storage.files import atomic, read_json, write_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.report import summary_rows
from trainer.tracking.text import text_table
from trainer.training.loop import Loop

log = logging.getLogger(__name__)


def finish(loop: Loop, initial: Callable[[str], Tensor]) -> None:
    job, folder, student = loop.job, loop.folder, loop.state.student
    job.ranks.on_main(lambda: export_run(newest(loop), job.config, folder / "export"))

    contenders = {
        "initial": {name: initial(name)[student.rows(name)] for name in student.parameters},
        "best": loop.state.best.snapshot or student.shards(),
    }
    scores = {}
    for name, shards in contenders.items():
        with student.swapped(shards):
            scores[name] = job.evaluator(loop.state.stages.pipeline.maker, FRESH, folder / "samples" / name)
    job.ranks.on_main(lambda: _write_summary(loop, scores))
    if job.config.wandb.upload_best:
        loop.wandb.upload(folder / "export" / "best")


def newest(loop: Loop) -> Checkpoint:
    return Checkpoint.open(loop.store.committed()[-1][2])


def _write_summary(loop: Loop, scores: dict[str, Scores]) -> None:
    summary = summary_of(newest(loop).state, loop.job.config, scores["initial"].flat(), scores["best"].flat())
    if scores["best"].over_time:
        summary["over_time"] = {name: list(one.over_time) for name, one in scores.items()}
    record_previews(loop.job, loop.folder, scores["best"].nearest)
    write_page(loop.folder, loop.job.config, summary, FINAL)
    write_json(loop.folder / "summary.json", summary)


def record_previews(job: Job, folder: RunFolder, nearest: Sequence[int] = ()) -> None:
    """The previews' captions and real clips, so that a report needs no bank."""
    prepared, notes = job.prepared, []
    for place, (text, clip, video) in enumerate(job.evaluator.previewed):
        source = prepared.train.clips[nearest[video]].source if nearest and video is not None else None
        notes.append({"caption": text, "nearest": source, "video": video})
        copy = folder / f"samples/reference/{place:02d}.mp4"
        copy.unlink(missing_ok=True)
        # A bank that came without its videos may have fewer previews than this run wants.
        if clip and (preview := prepared.bank.preview(clip, job.config.video.model_dump())).exists():
            with atomic(copy) as partial:
                shutil.copyfile(preview, partial)
    write_json(folder / "samples" / PREVIEWS, notes)


def show_results(folder: Path) -> None:
    summary = read_json(folder / "summary.json")
    if summary["stopped_early"]:
        log.info("Stopped early at update %d: %s no longer improved.", summary["updates"], summary["metric"])
    log.info(
        "\n%s\n\nWeights: %s\nReport:  %s", text_table(summary_rows(summary)), folder / "export", folder / "report.html"
    )
    said = verdict(summary["initial"], summary["best"], summary["floor"])  # the first release stored none
    log.log(logging.INFO if said["ok"] else logging.WARNING, "%s", said["text"])
