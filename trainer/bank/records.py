"""What a bank tells its user: which clips it holds, what was dropped and why, and how they look."""

import json
import logging
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer.bank.catalogue import (
    HELD_OUT,
    TRAIN,
    Clip,
    count_reasons,
    evaluation_order,
    grouped,
    preview_places,
)
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import Bank
from trainer.bank.pictures import write_contact_sheet
from trainer.bank.split import FLATTERS
from trainer.config.schema import Config, Video
from trainer.data.listing.account import Rejection
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import read_cuts, read_opening, shown_size
from trainer.data.video.timeline import Cut
from trainer.data.video.writing import write_video
from trainer.errors import UserError
from trainer.storage.files import write_json_lines
from trainer.tracking.console import caveat
from trainer.tracking.text import duration

log = logging.getLogger(__name__)

SHEET_ROWS = 8
ALL_USED, ALL_KEPT = 0.995, 0.98  # shares of the footage's time and of its picture that need no word


def record_rejections(bank: Bank, clips: Sequence[Clip], rejected: Sequence[Rejection], late: Collection[str]) -> None:
    """`late` are the sources that passed the scan, and failed in extraction."""

    def record(one: Rejection) -> dict[str, Any]:
        span = dict(zip(("start", "end"), one.span or (), strict=False))
        is_late = {"late": True} if one.source in late else {}
        episode = {} if one.episode is None else {"episode": one.episode}
        return {"source": one.source, **episode, "reason": _reason(one), "kind": one.reason} | span | is_late

    file = bank.folder / "rejected.jsonl"
    _rewrite(bank, file, rejected, record)
    if not clips:
        raise UserError(f"{none_usable(rejected)} {file} lists them all.")


def none_usable(rejected: Sequence[Rejection]) -> str:
    first = rejected[0]
    return f"No usable clip. Rejected: {count_reasons(rejected)}. The first is {first.source} ({_reason(first)})."


def record_clips(bank: Bank, clips: Sequence[Clip]) -> None:
    _rewrite(bank, bank.folder / "clips.jsonl", clips, lambda clip: clip.record() | {"of": len(clips)})


def _reason(rejection: Rejection) -> str:
    return f"{rejection.reason}: {rejection.detail}" if rejection.detail else rejection.reason


def _rewrite(bank: Bank, file: Path, items: Iterable[Any], record: Callable[[Any], Any]) -> None:
    """Leave an unchanged file alone, so that using a bank does not modify it."""
    if not bank.writable:
        return
    if file.exists():
        with file.open(encoding="utf-8", errors="replace") as stream:
            if all(stream.readline() == json.dumps(record(item)) + "\n" for item in items) and not stream.read(1):
                return
    write_json_lines(file, map(record, items))


def say_what_is_used(clips: Sequence[Clip], seconds: float, config: Config) -> None:
    """Of the footage, which lasts `seconds`: its share of the time, and of the picture."""
    video, data = config.video, config.data
    if seconds and video.frames > 1 and (used := len(clips) * video.frames / video.fps) < ALL_USED * seconds:
        is_capped = Counter((clip.recording, clip.shot) for clip in clips).most_common(1)[0][1] >= data.clip_limit
        key = "clips_per_video" if data.clips_per_video else "windows"
        advice = f" To use more, raise data.{key}." if is_capped else ""
        log.info(
            "The clips cover %.0f%% of the footage: %s of %s.%s",
            100 * used / seconds,
            duration(used),
            duration(seconds),
            advice,
        )
    shapes = []
    for clip in _spread(clips):
        with suppress(UnusableError):
            rows, columns = shown_size(Path(clip.source), clip.bars)
            shapes.append(columns / rows * video.height / video.width)
    if shapes and (kept := min(shape := statistics.median(shapes), 1 / shape)) < ALL_KEPT:
        side = "width" if shape > 1 else "height"
        size = f"{video.width} x {video.height}"
        log.info("To fit %s, %.0f%% of a typical picture's %s is cropped away.", size, 100 * (1 - kept), side)


def say_what_is_amiss(clips: Sequence[Clip], config: Config) -> None:
    for part in grouped(clips, lambda clip: clip.part) if config.data.mix else []:
        path = config.data.sets[part[0].part].path
        log.info("%s: %s clips, which make up %.0f%% of the mix.", path, f"{len(part):,}", 100 * (part[0].weight or 0))
    flaws = Counter(flaw for clip in clips for flaw in clip.flaws)
    trained = {clip.family for clip in clips if clip.family and clip.split == TRAIN}
    leaks = sum(clip.split == HELD_OUT and clip.family in trained for clip in clips)
    if flaws:
        counts = ", ".join(f"{count:,} are {flaw}" for flaw, count in flaws.most_common())
        caveat(f"Of the clips, {counts}.", "data.curate=true deals with these.")
    if leaks and not (config.data.validation and config.data.keep_copies_together):
        caveat(f"{leaks:,} held-out clips are near-duplicates of training videos, so {FLATTERS}.", "Remove the copies.")


def write_pictures(bank: Bank, clips: Sequence[Clip], rejected: Sequence[Rejection], encode: ClipEncoder) -> None:
    """The previews' real clips, and the contact sheet."""
    config, held_out = encode.config, [clip for clip in clips if clip.split == HELD_OUT]
    order = evaluation_order(held_out, config.eval.seed, -(-config.eval.videos // 2))
    shown = [held_out[order[place]] for place in preview_places(held_out, order, config.eval.previews)]
    previews = [clip for clip in shown if not _is_playable(bank.preview(clip, config.video), config.video)]
    for clip, frames in encode.decoded(previews, []):
        write_video(bank.preview(clip, config.video), [frames], config.video.fps, quality=8)
    if not (sheet := bank.folder / "contact_sheet.png").exists():
        kept = [frames for _, frames in encode.decoded(_spread(clips), [])]
        dropped: dict[str, list[Frames]] = {}
        for reason in dict.fromkeys(one.reason for one in rejected if one.example):
            alike = [one for one in rejected if one.example and one.reason == reason]
            dropped[reason] = list(_examples(_spread(alike), config.video))
        write_contact_sheet(sheet, kept, encode.extractor.encoders, dropped)
        log.info("Check what the encoders see: %s", sheet)


def _spread(items: Sequence[Any]) -> Sequence[Any]:
    return items[:: max(1, len(items) // SHEET_ROWS)][:SHEET_ROWS]


def _examples(rejected: Sequence[Rejection], video: Video) -> Iterator[Frames]:
    for one in rejected:
        with suppress(UnusableError):
            yield from read_cuts(Path(one.source), [Cut(0, list(one.example))], video)


def _is_playable(file: Path, video: Video) -> bool:
    try:
        return file.exists() and len(read_opening(file, video)) == video.frames
    except UnusableError:
        return False
