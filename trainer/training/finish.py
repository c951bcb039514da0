"""The end of a run: exports, scores on fresh noise, the summary and the report."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from trainer.checkpoint.store import Checkpoint
from trainer.data.video import read_opening
from trainer.evaluation.evaluator import FRESH, Samples
from trainer.evaluation.scores import Scores
from trainer.evaluation.verdict import verdict
from trainer.export.writers import export_run
from trainer.reference.pictures import filmstrip, write_animation, write_sheet
from trainer.storage.files import read_json, write_json
from trainer.tracking.report import Sample, summary_rows, write_report
from trainer.tracking.tables import text_table
from trainer.training.loop import Loop

log = logging.getLogger(__name__)

STRIP_FRAMES = 4


def finish(loop: Loop, initial: Callable[[str], Tensor]) -> None:
    job, folder, student = loop.job, loop.folder, loop.state.student
    job.ranks.on_main(lambda: export_run(Checkpoint.open(loop.store.committed()[-1][2]), job.config, folder / "export"))

    contenders = {
        "initial": {name: initial(name)[student.rows(name)] for name in student.parameters},
        "best": loop.state.best.snapshot or student.shards(),
    }
    scores = {}
    for name, shards in contenders.items():
        with student.swapped(shards):
            samples = Samples(folder / "samples" / name, job.config.video.fps)
            scores[name] = job.evaluator(loop.state.stages.pipeline.maker, FRESH, samples)
    job.ranks.on_main(lambda: _write_results(loop, scores))
    if job.config.wandb.upload_best:
        loop.wandb.upload(folder / "export" / "best")


def _write_results(loop: Loop, scores: dict[str, Scores]) -> None:
    config, progress, best = loop.job.config, loop.state.progress, loop.state.best.record
    summary: dict[str, Any] = {
        "updates": progress.update,
        "stopped_early": progress.update < loop.last_update,
        "adaptation_updates": progress.adaptation,
        "verdict": verdict(scores["initial"].flat(), scores["best"].flat(), progress.floor),
        "metric": config.eval.metric,
        "best_update": best.update if best else progress.update,
        **{name: result.flat() for name, result in scores.items()},
        "floor": progress.floor,
        "warnings": progress.warnings,
        "evaluations": progress.evaluations,
    }
    samples = [_sample(loop, index, scores["best"]) for index in range(len(loop.job.evaluator.previewed))]
    if samples:
        titles = [title for title in samples[0].videos if all(title in sample.videos for sample in samples)]
        videos = {title: [read_opening(sample.videos[title], config.video) for sample in samples] for title in titles}
        strips = {title: [filmstrip(frames, STRIP_FRAMES) for frames in row] for title, row in videos.items()}
        write_sheet(loop.folder / "samples" / "comparison.png", strips)
        write_animation(loop.folder / "samples" / "comparison.gif", videos, config.video.fps)
    write_report(loop.folder / "report.html", summary, loop.metrics.rows(), samples)
    write_json(loop.folder / "summary.json", summary)


def _sample(loop: Loop, index: int, best: Scores) -> Sample:
    prepared = loop.job.prepared
    clip = prepared.held_out.clips[loop.job.evaluator.previewed[index]]
    videos = {name: loop.folder / "samples" / name / f"{index:02d}.mp4" for name in ("reference", "initial", "best")}
    preview = prepared.bank.preview(clip, loop.job.config.video.model_dump())
    if preview.exists():
        videos["reference"].parent.mkdir(exist_ok=True)
        shutil.copyfile(preview, videos["reference"])
    else:  # a bank that came without its videos may have fewer previews than this run wants
        del videos["reference"]
    return Sample(clip.caption, videos, prepared.train.clips[best.nearest[2 * index]].source)


def show_results(folder: Path) -> None:
    summary = read_json(folder / "summary.json")
    if summary["stopped_early"]:
        log.info("Stopped early at update %d: %s no longer improved.", summary["updates"], summary["metric"])
    log.info(
        "\n%s\n\nWeights: %s\nReport:  %s", text_table(summary_rows(summary)), folder / "export", folder / "report.html"
    )
    said = verdict(summary["initial"], summary["best"], summary["floor"])  # the first release stored none
    log.log(logging.INFO if said["ok"] else logging.WARNING, "%s", said["text"])
