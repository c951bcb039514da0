"""Where a bank's clips come from, and the record of which were used."""

import json
import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from models.hub import digest_json
from trainer.config.schema import Config
from trainer.data import shapes
from trainer.data.manifest import Listing, Rejection, list_sources
from trainer.data.mp4 import write_mp4
from trainer.data.parallel import in_parallel
from trainer.data.tables import Columns
from trainer.errors import UserError
from trainer.reference.bank import Bank
from trainer.reference.catalogue import HELD_OUT, Clip, Scanner, count_reasons
from trainer.reference.extract import workers
from trainer.storage.files import atomic, read_json_lines, write_json_lines
from trainer.tracking.console import progress

log = logging.getLogger(__name__)

SHAPES_FOLDER = "shapes"


def uses_bank_alone(config: Config, bank: Bank) -> bool:
    """Without `data.path`, a bank of the user's clips is used as it stands, videos or no videos."""
    if config.data.path == config.data.cache:
        raise UserError("data.cache is the folder of the clips. Give the bank a folder of its own.")
    if config.data.path is not None:
        return False
    first = read_json_lines(bank.folder / "clips.jsonl")[:1]
    rendered = Path(first[0].get("source", "")).parent.parent.name == SHAPES_FOLDER if first else False
    if (bank.folder / "clips.jsonl").exists() and not (rendered and config.data.shapes):
        return True
    if config.data.shapes is None:
        raise UserError("No clips were named. Set data.path to your clips, or data.cache to a prepared bank.")
    return False


def list_videos(config: Config, path: Path) -> Listing:
    data = config.data
    columns = Columns(data.video_column, data.caption_column, caption_optional=data.default_caption is not None)
    return list_sources(path, columns, Path(data.root) if data.root else None, data.default_caption)


def find_clips(config: Config, bank: Bank) -> tuple[list[Clip], list[Rejection]]:
    data = config.data
    listing = list_videos(config, Path(data.path) if data.path else _render_shapes(config, bank))
    held_out = set()
    if data.validation is not None:
        apart = list_videos(config, Path(data.validation))
        held_out = {source.path for source in apart.sources}
        listing.sources = [source for source in listing.sources if source.path not in held_out] + apart.sources
        listing.rejected += apart.rejected
    scanner = Scanner(bank.folder / "scans", config.video, data.clips_per_video)
    clips = scanner.scan(listing, workers(config), remember=bank.writable)
    return [replace(clip, split=HELD_OUT) if clip.source in held_out else clip for clip in clips], listing.rejected


def _render_shapes(config: Config, bank: Bank) -> Path:
    video, count = config.video, config.data.shapes or 0
    folder = bank.folder / SHAPES_FOLDER / digest_json([video.model_dump(), count])
    if folder.exists():
        return folder
    with atomic(folder) as partial:

        def render(index: int) -> None:
            frames, caption = shapes.render(index, video.frames, video.height, video.width)
            write_mp4(partial / f"{index:05d}.mp4", [frames], video.fps, quality=4)
            (partial / f"{index:05d}.txt").write_text(caption + "\n", encoding="utf-8")

        list(progress(in_parallel(render, range(count), workers(config)), "Rendering shapes", count))
    return folder


def record_rejections(bank: Bank, clips: Sequence[Clip], rejected: Sequence[Rejection], late: Collection[str]) -> None:
    """`late` are the sources that passed the scan, and failed in extraction."""
    file = bank.folder / "rejected.jsonl"
    _rewrite(
        bank,
        file,
        rejected,
        lambda r: (
            {"source": r.source, "reason": _reason(r), "kind": r.reason} | ({"late": True} if r.source in late else {})
        ),
    )
    if not clips:
        raise UserError(
            f"No usable clip. Rejected: {count_reasons(rejected)}. The first is {rejected[0].source} "
            f"({_reason(rejected[0])}); {file} lists them all."
        )


def record_clips(bank: Bank, clips: Sequence[Clip]) -> None:
    _rewrite(bank, bank.folder / "clips.jsonl", clips, lambda clip: clip.record() | {"of": len(clips)})


def _reason(rejection: Rejection) -> str:
    return f"{rejection.reason}: {rejection.detail}" if rejection.detail else rejection.reason


def _rewrite(bank: Bank, file: Path, items: Iterable[Any], record: Any) -> None:
    """Leave an unchanged file alone, so that using a bank does not modify it."""
    if not bank.writable:
        return
    if file.exists():
        with file.open(encoding="utf-8", errors="replace") as stream:
            if all(stream.readline() == json.dumps(record(item)) + "\n" for item in items) and not stream.read(1):
                return
    write_json_lines(file, map(record, items))
