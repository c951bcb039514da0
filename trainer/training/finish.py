"""A run's results: the previews' captions, the exports, scores on fresh noise, the summary and the report."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainer.assembly.job import Job
from trainer.bank.catalogue import is_split_in_time
from trainer.bank.codec_fit import FIT_FACTS, RECONSTRUCTIONS
from trainer.checkpoint.store import Checkpoint
from trainer.evaluation.evaluator import FRESH
from trainer.evaluation.scores import Scores
from trainer.evaluation.verdict import verdict
from trainer.export.results import FINAL, PREVIEWS, summary_of, write_page
from trainer.export.weights import Exporter
from trainer.storage.files import atomic, read_json, remove, write_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.goals import direction, titled
from trainer.tracking.report import comparison_rows, summary_rows
from trainer.tracking.text import text_table
from trainer.training.comparison import BesideOriginal
from trainer.training.loop import Loop
from trainer.training.state import RunState

log = logging.getLogger(__name__)


def exporter_of(state: RunState) -> Exporter:
    blueprint = state.job.blueprint
    return Exporter(blueprint.config, lambda: state.weights, blueprint.generator, blueprint.schedule)


def newest(loop: Loop) -> Checkpoint:
    return Checkpoint.open(loop.store.committed()[-1][2])


def finish(loop: Loop, comparison: BesideOriginal | None) -> None:
    job, folder, state = loop.job, loop.folder, loop.state
    job.ranks.on_main(lambda: exporter_of(state).export(newest(loop), folder / "export"))
    scores = {}
    for name, shards in {"initial": state.initial(), "best": state.best.snapshot or state.student.shards()}.items():
        with state.student.swapped(shards):
            scores[name] = job.evaluator(state.steps.pipeline.maker, FRESH, loop.cleared(folder / "samples" / name))
    compared = []
    if comparison:
        flat = {name: one.flat() for name, one in scores.items()} | {"floor": state.progress.floor}
        compared = comparison.rows(job, state.steps.pipeline.maker, flat)
        job.ranks.on_main(lambda: comparison.copy_previews(job, folder / "samples"))
    job.ranks.on_main(lambda: _write_summary(loop, scores, compared))
    if job.config.wandb.upload_best:
        loop.wandb.upload(folder / "export" / "best")


def _write_summary(loop: Loop, scores: dict[str, Scores], compared: list[dict[str, Any]]) -> None:
    scored: dict[str, Any] = {name: one.flat() for name, one in scores.items()} | {
        "by_caption": scores["best"].by_caption
    }
    scored["split_in_time"] = is_split_in_time(loop.job.prepared.train.clips, loop.job.prepared.held_out.clips)
    if compared:
        scored["comparison"] = compared
    if scores["best"].over_time:
        scored["over_time"] = {name: list(one.over_time) for name, one in scores.items()}
    summary = summary_of(newest(loop).state, loop.job.config, scored)
    record_previews(loop.job, loop.folder, scores["best"].nearest)
    write_page(loop.folder, loop.job.config, summary, FINAL)
    write_json(loop.folder / "summary.json", summary)


def previews_changed(job: Job, folder: RunFolder) -> bool:
    """If they did, the videos made so far keep their old captions beside them, and leave the report."""
    file = folder / "samples" / PREVIEWS
    if not file.is_file() or [note["caption"] for note in read_json(file)] == [
        one[0] for one in job.evaluator.previewed
    ]:
        return False
    for made in file.parent.iterdir():
        if made.is_dir() and made.name != "reference" and not (made / PREVIEWS).exists():
            shutil.copyfile(file, made / PREVIEWS)
    return True


def record_previews(job: Job, folder: RunFolder, nearest: Sequence[int] = ()) -> None:
    """The previews' captions and real clips, and what a fitted codec returns, so that a report needs no bank."""
    prepared, samples, notes = job.prepared, folder / "samples", []
    trained, copies = {clip.caption for clip in prepared.train.clips}, {}
    remove(samples / "reference")
    for place, (text, clip, video) in enumerate(job.evaluator.previewed):
        source = prepared.train.clips[nearest[video]].source if nearest and video is not None else None
        seen = text in trained if clip or text in trained else None
        notes.append({"caption": text, "nearest": source, "video": video, "was_trained_on": seen})
        if clip:
            copies[f"reference/{place:02d}{job.config.video.suffix}"] = prepared.bank.preview(clip, job.config.video)
    if job.codec_folder:
        copies |= {name: job.codec_folder / name for name in (FIT_FACTS, RECONSTRUCTIONS)}
    for name, file in copies.items():
        if file.exists():  # a bank that came without its videos may have fewer previews than this run wants
            with atomic(samples / name) as partial:
                shutil.copyfile(file, partial)
    write_json(samples / PREVIEWS, notes)


def show_results(folder: Path) -> None:
    summary = read_json(folder / "summary.json")
    if summary["stopped_early"]:
        log.info("Stopped early at update %d: %s no longer improved.", summary["updates"], summary["metric"])
    if summary["updates"] and not summary["best_update"]:
        log.warning("No update beat the start by %s, so export/best holds the initial weights.", summary["metric"])
    # A summary of an earlier release has a verdict of another form.
    facts = ("initial", "best", "floor", "yardstick", "by_caption", "comparison", "split_in_time")
    said = verdict(*map(summary.get, facts))
    log.info("\n%s", "\n  - ".join([said["answer"], *said["reasons"]]))
    if compared := comparison_rows(summary):
        log.info("\n%s", text_table(compared))
    header, *rows = summary_rows(summary)
    rows = [[titled(name), *values, direction(name)] for name, *values in rows]
    log.info("\n%s", text_table([[*header, ""], *rows]))
    log.info("\nWeights: %s\nReport:  %s", folder / "export", folder / "report.html")
