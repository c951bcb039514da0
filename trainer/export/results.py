"""The exports and the report of a run in any state, from its files alone."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.bank.codec_fit import FIT_FACTS, RECONSTRUCTIONS
from trainer.bank.pictures import TILE_HEIGHT, filmstrip, write_animation, write_rows, write_sheet
from trainer.checkpoint.store import Checkpoint
from trainer.config.schema import Config, Video
from trainer.config.stages import ADAPT, Programme
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import read_whole
from trainer.evaluation.verdict import verdict
from trainer.export.card import write_card
from trainer.export.weights import Exporter
from trainer.storage.files import read_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.report import Sample, stage_ends, write_report
from trainer.tracking.text import steps_text

log = logging.getLogger(__name__)

STRIP_FRAMES = 4
GIF_FRAMES, GIF_VIDEOS = 128, 8
PREVIEWS = "previews.json"  # in samples/: the caption of each preview
FEW, FULL = "original_few", "original_full"  # in samples/: a pretrained model at the student's steps, and at its own
FINAL = {"before": "initial", "after": "best"}


def summary_of(state: Mapping[str, Any], config: Config, scored: Mapping[str, Any]) -> dict[str, Any]:
    """From a checkpoint's state, and what was `scored`: the `initial` and the `best` weights, and perhaps more."""
    progress = state["progress"]
    yardstick = progress.get("yardstick", [])
    further = {name: scored.get(name) for name in ("by_caption", "comparison", "split_in_time")}
    return {
        **scored,
        "verdict": verdict(scored["initial"], scored["best"], progress["floor"], yardstick, **further),
        "updates": progress["update"],
        "stages": progress["ends"],
        "adaptation_updates": progress["ends"].get(ADAPT, 0),
        "stopped_early": progress["update"] < Programme.of(config, progress["adapts"]).last_update,
        "metric": config.eval.metric,
        "best_update": state["best"]["update"] if state["best"] else progress["update"],
        "yardstick": yardstick,
        "caveats": progress.get("caveats", []),
        **{name: progress[name] for name in ("floor", "warnings", "evaluations")},
    }


def write_results(folder: RunFolder, exporter: Exporter, checkpoint: Checkpoint, run_state: str) -> None:
    """An unfinished run is shown by the evaluations that it made on the way."""
    config, state, evaluations = exporter.config, checkpoint.state, checkpoint.state["progress"]["evaluations"]
    exporter.export(checkpoint, folder / "export")
    if run_state == "finished" and (folder / "summary.json").is_file():
        stored = read_json(folder / "summary.json")
        summary = summary_of(state, config, stored)
        # The stored summary may be of a later checkpoint than this one. Only its verdict may be of an older kind.
        write_page(folder, config, summary | stored | {"verdict": summary["verdict"]}, FINAL)
    elif evaluations:
        by_update = {scores["update"]: {k: v for k, v in scores.items() if k != "update"} for scores in evaluations}
        first, best = min(by_update), state["best"]["update"] if state["best"] else max(by_update)
        summary = summary_of(
            state, config, {"initial": by_update[first], "best": by_update[best], "unfinished": run_state}
        )
        write_page(folder, config, summary, {"before": f"update_{first:06d}", "after": f"update_{best:06d}"})
    else:
        log.info("There is no evaluation to report yet.")


def write_page(folder: RunFolder, config: Config, summary: Mapping[str, Any], columns: Mapping[str, str]) -> None:
    """`columns` maps titles to folders under samples/. Videos that are missing or damaged are left out."""
    place, samples = folder / "samples", []
    frames: list[dict[str, Frames]] = []
    notes = read_json(place / PREVIEWS) if (place / PREVIEWS).is_file() else []
    stages = {title: f"update_{end:06d}" for title, end in stage_ends(summary).items()}
    originals = {
        f"original, {steps_text(config.original.steps)}": FULL,
        f"original, {steps_text(len(config.sampler.levels))}": FEW,
    }
    # Without data, the references are a model's own samples, which must not be called real.
    references = "references" if config.asks_for_samples else "real"
    shown_beside = {references: "reference", **(originals if summary.get("comparison") else {}), **columns}
    for index in range(len(notes) or config.eval.previews):
        files, ends = (_files(place, one, f"{index:02d}{config.video.suffix}") for one in (shown_beside, stages))
        readable = {title: video for title, file in files.items() if (video := _frames(file, config)) is not None}
        note = notes[index] if index < len(notes) else {}
        nearest, shown = Path(note.get("nearest") or "").name, {title: files[title] for title in readable}
        samples.append(Sample(note.get("caption", ""), shown, ends, nearest, note.get("was_trained_on")))
        if readable:
            frames.append(readable)
    rows = {
        title: [one[title] for one in frames]
        for title in (frames[0] if frames else ())
        if all(title in one for one in frames)
    }
    if rows and config.video.frames == 1:
        write_rows(place / "comparison.png", rows)
    elif rows:
        write_sheet(place / "comparison.png", {t: [filmstrip(v, STRIP_FRAMES) for v in row] for t, row in rows.items()})
        write_animation(
            place / "comparison.gif",
            {t: [v[:GIF_FRAMES] for v in row[:GIF_VIDEOS]] for t, row in rows.items()},
            config.video.fps,
        )
    write_card(folder / "export" / "best", summary)
    codec = None
    if (place / FIT_FACTS).is_file() and (place / RECONSTRUCTIONS).is_file():
        codec = read_json(place / FIT_FACTS) | {"picture": (place / RECONSTRUCTIONS).read_bytes()}
    write_report(folder / "report.html", summary, MetricsFile(folder / "metrics.jsonl").rows(), samples, codec)


def _files(samples: Path, folders: Mapping[str, str], file_name: str) -> dict[str, Path]:
    """A folder with captions of its own is from before the previews changed."""
    files = {title: samples / name / file_name for title, name in folders.items()}
    return {title: file for title, file in files.items() if file.is_file() and not (file.parent / PREVIEWS).exists()}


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
