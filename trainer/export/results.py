"""The exports and the report of a run in any state, from its files alone."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.bank.pictures import TILE_HEIGHT, filmstrip, write_animation, write_sheet
from trainer.checkpoint.store import Checkpoint
from trainer.config.schema import Config, Video
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import read_whole
from trainer.errors import UserError
from trainer.evaluation.verdict import verdict
from trainer.export.card import write_card
from trainer.export.writers import export_run
from trainer.inference.sources import Source
from trainer.storage.files import read_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.report import Sample, write_report

log = logging.getLogger(__name__)

STRIP_FRAMES = 4
GIF_FRAMES, GIF_VIDEOS = 128, 8
PREVIEWS = "previews.json"  # in samples/: the caption of each preview
FINAL = {"initial": "initial", "best": "best"}


def summary_of(
    state: Mapping[str, Any], config: Config, initial: Mapping[str, float], best: Mapping[str, float]
) -> dict[str, Any]:
    """From a checkpoint's state, and the scores of the initial and the best weights."""
    progress = state["progress"]
    adaptation = progress.get("adaptation", 0)
    return {
        "verdict": verdict(initial, best, progress["floor"]),
        "updates": progress["update"],
        "adaptation_updates": adaptation,
        "stopped_early": progress["update"] < config.last_update(adaptation),
        "metric": config.eval.metric,
        "best_update": state["best"]["update"] if state["best"] else progress["update"],
        "initial": initial,
        "best": best,
        **{name: progress[name] for name in ("floor", "warnings", "evaluations")},
    }


def report_source(source: Source) -> None:
    if not source.run.exists:
        raise UserError(f"{source.name} is not the folder of a run.")
    checkpoint = source.checkpoint()
    source.ranks.on_main(lambda: write_results(source.run, source.config, checkpoint, source.run.state()))


def write_results(folder: RunFolder, config: Config, checkpoint: Checkpoint, run_state: str) -> None:
    """An unfinished run is shown by the evaluations that it made on the way."""
    export_run(checkpoint, config, folder / "export")
    state, evaluations = checkpoint.state, checkpoint.state["progress"]["evaluations"]
    if run_state == "finished" and (folder / "summary.json").is_file():
        stored = read_json(folder / "summary.json")
        write_page(folder, config, summary_of(state, config, stored["initial"], stored["best"]) | stored, FINAL)
    elif evaluations:
        by_update = {scores["update"]: {k: v for k, v in scores.items() if k != "update"} for scores in evaluations}
        first = min(by_update)
        best = state["best"]["update"] if state["best"] else max(by_update)
        summary = summary_of(state, config, by_update[first], by_update[best]) | {"unfinished": run_state}
        write_page(folder, config, summary, {"initial": f"update_{first:06d}", "best": f"update_{best:06d}"})
    else:
        log.info("Weights: %s. There is no evaluation to report yet.", folder / "export")
        return
    log.info("Weights: %s\nReport:  %s", folder / "export", folder / "report.html")


def write_page(folder: RunFolder, config: Config, summary: Mapping[str, Any], columns: Mapping[str, str]) -> None:
    """`columns` maps titles to folders under samples/. Videos that are missing or damaged are left out."""
    place, samples = folder / "samples", []
    frames: list[dict[str, Frames]] = []
    notes = read_json(place / PREVIEWS) if (place / PREVIEWS).is_file() else []
    for index in range(len(notes) or config.eval.previews):
        files = {
            title: place / name / f"{index:02d}.mp4" for title, name in {"reference": "reference", **columns}.items()
        }
        readable = {title: video for title, file in files.items() if (video := _frames(file, config)) is not None}
        if readable:
            note = notes[index] if index < len(notes) else {}
            samples.append(Sample(note.get("caption", ""), {t: files[t] for t in readable}, note.get("nearest")))
            frames.append(readable)
    rows = {
        title: [one[title] for one in frames]
        for title in (frames[0] if frames else ())
        if all(title in one for one in frames)
    }
    if rows:
        write_sheet(place / "comparison.png", {t: [filmstrip(v, STRIP_FRAMES) for v in row] for t, row in rows.items()})
        write_animation(
            place / "comparison.gif",
            {t: [v[:GIF_FRAMES] for v in row[:GIF_VIDEOS]] for t, row in rows.items()},
            config.video.fps,
        )
    write_card(folder / "export" / "best", summary)
    write_report(folder / "report.html", summary, MetricsFile(folder / "metrics.jsonl").rows(), samples)


def _frames(file: Path, config: Config) -> Frames | None:
    try:
        frames = read_whole(file, _small(config.video)) if file.is_file() else None
    except UnusableError:
        frames = None
    if file.is_file() and (frames is None or len(frames) < config.video.frames):
        log.warning("%s is damaged, so the report leaves it out.", file)
        return None
    return frames


def _small(video: Video) -> Video:
    """No larger than the pictures show it, so that long videos fit in memory."""
    scale = min(1.0, TILE_HEIGHT / video.height)
    return video.model_copy(update={"height": round(video.height * scale), "width": max(1, round(video.width * scale))})
