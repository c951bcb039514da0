"""Where a bank's clips come from."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from models.hub import digest_json
from trainer.bank.catalogue import HELD_OUT, Clip, count_reasons
from trainer.bank.extract import workers
from trainer.bank.folder import Bank
from trainer.bank.scanner import Scanner
from trainer.config.schema import Config
from trainer.data import shapes
from trainer.data.listing.account import UNCAPTIONED, Listing, Rejection
from trainer.data.listing.columns import Columns
from trainer.data.listing.manifest import list_sources
from trainer.data.parallel import in_parallel
from trainer.data.video.mp4 import write_mp4
from trainer.errors import UserError
from trainer.storage.files import atomic, read_json_lines
from trainer.tracking.console import progress

log = logging.getLogger(__name__)

SHAPES_FOLDER = "shapes"


def uses_bank_alone(config: Config, bank: Bank) -> bool:
    """Without `data.path`, a bank of the user's clips is used as it stands, videos or no videos."""
    if any(part.path == config.data.cache for part in config.data.sets):
        raise UserError("data.cache is the folder of the clips. Give the bank a folder of its own.")
    if config.data.sets:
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
    default = UNCAPTIONED if config.captioner.enabled else data.default_caption
    columns = Columns(data.video_column, data.caption_column, caption_optional=default is not None)
    listing = list_sources(path, columns, Path(data.root) if data.root else None, default, Path(data.cache, "unpacked"))
    if data.sets:
        _say_counts(path, listing)
    return listing


def _say_counts(path: Path, listing: Listing) -> None:
    ignored = ", ".join(f"{count:,} {suffix}" for suffix, count in listing.ignored.most_common(8))
    parts = {
        f"{len(listing.sources):,} videos or segments": True,
        f"{listing.defaulted:,} of them without a caption of their own": listing.defaulted,
        f"{len(listing.rejected):,} left out": listing.rejected,
        f"{listing.ignored.total():,} other files ({ignored})": listing.ignored,
    }
    log.info("%s: %s.", path, "; ".join(text for text, count in parts.items() if count))
    if listing.hints and (listing.defaulted or any(one.reason == "no caption" for one in listing.rejected)):
        log.warning("Some captions may have been missed: %s.", "; ".join(listing.hints[:3]))


def find_clips(config: Config, bank: Bank) -> tuple[list[Clip], list[Rejection]]:
    data, whole = config.data, Listing()
    paths = [Path(part.path) for part in data.sets] or [_render_shapes(config, bank)]
    homes: dict[str, int] = {}  # the set that each file is from; the held-out clips come last, and win
    for number, path in enumerate([*paths, *([Path(data.validation)] if data.validation else [])]):
        listing = list_videos(config, path)
        own = {source.path for source in listing.sources}
        whole.sources = [source for source in whole.sources if source.path not in own] + listing.sources
        whole.rejected += listing.rejected
        homes |= dict.fromkeys(own, number)
    scanner = Scanner(bank.folder / "scans", config.video, data.clips_per_video, True, bool(data.sets), data.curate)
    clips = scanner.scan(whole, workers(config), remember=bank.writable)
    if not data.mix:
        return [replace(c, split=HELD_OUT) if homes[c.source] == len(paths) else c for c in clips], whole.rejected
    counts, total = Counter(homes[clip.source] for clip in clips), sum(part.weight for part in data.mix)
    if empty := [part.path for number, part in enumerate(data.mix) if not counts[number]]:
        reasons = count_reasons(whole.rejected) or "none"
        raise UserError(f"{empty[0]}, in data.mix, has no usable clip of its own. Rejected: {reasons}.")
    weights = [part.weight / total for part in data.mix]
    return [replace(c, part=homes[c.source], weight=weights[homes[c.source]]) for c in clips], whole.rejected


def _render_shapes(config: Config, bank: Bank) -> Path:
    video, count = config.video, config.data.shapes or 0
    folder = bank.folder / SHAPES_FOLDER / digest_json([video.model_dump(), count, *["bounce"] * config.data.bounce])
    if folder.exists():
        return folder
    with atomic(folder) as partial:

        def render(index: int) -> None:
            frames, caption = shapes.render(index, video.frames, video.height, video.width, bounce=config.data.bounce)
            write_mp4(partial / f"{index:05d}.mp4", [frames], video.fps, quality=4)
            (partial / f"{index:05d}.txt").write_text(caption + "\n", encoding="utf-8")

        list(progress(in_parallel(render, range(count), workers(config)), "Rendering shapes", count))
    return folder
