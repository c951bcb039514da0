"""Walking a folder of footage, and naming what is left out."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainer.data.listing.account import Listing
from trainer.data.listing.finder import VIDEO_SUFFIXES
from trainer.data.video.decoding import ANIMATED_PICTURES
from trainer.data.video.reading import is_picture
from trainer.storage.run_folder import BANK_MARKER

GENERATION_MARKER = "generation.json"
RUN_MARKERS = {"status.json", "config.yaml"}
SYSTEM_FOLDERS = {"$recycle.bin", "recycler", "#recycle", "#snapshot", "@eadir", "@recycle", "__macosx", "lost+found"}
FRAME = re.compile(r"(.*?)\d+\.(png|jpe?g|webp|bmp|tiff?|exr|dpx)", re.IGNORECASE)
LEAST_FRAMES = 4
OTHER_VIDEO_SUFFIXES = (".vob", ".rm", ".rmvb", ".dv", ".f4v", ".asf", ".m2v", ".divx", ".r3d", ".braw", ".h264")


def is_video(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in VIDEO_SUFFIXES or (suffix in ANIMATED_PICTURES and not is_picture(file))


def walk(folder: Path, listing: Listing) -> Iterator[Path]:
    """Files in a stable order, without hidden ones, link loops, and what reelmatch itself wrote there."""
    seen = set()

    def unreadable(error: OSError) -> None:
        listing.reject(error.filename, "unreadable folder", str(error.strerror))

    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        real, place = os.path.realpath(parent), Path(parent)
        skip = real in seen
        seen.add(real)
        if not skip and (why := _why_left_out(place, names, is_top=place == folder)):
            listing.reject(place, *why)
            skip = True
        if skip or BANK_MARKER in names:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (place / name for name in sorted(names) if not name.startswith("."))


def _why_left_out(folder: Path, names: Sequence[str], is_top: bool) -> tuple[str, str] | None:
    if set(names) >= RUN_MARKERS:
        return "folder of a run", "its videos are generated"
    if not is_top and GENERATION_MARKER in names:
        return "folder of generated videos", "name it in data.mix to train on them"
    if not is_top and folder.name.casefold() in {*SYSTEM_FOLDERS, "system volume information"}:
        return "system folder", "it holds deleted files or thumbnails"
    return None


def account_for(others: Sequence[Path], videos: Sequence[Path], listing: Listing) -> None:
    """The files that are neither videos, captions nor manifests."""
    stems, frames = {video.with_suffix("") for video in videos}, dict[tuple[Path, str], int]()
    for file in others:
        if file.suffix.lower() in OTHER_VIDEO_SUFFIXES:
            listing.reject(file, "unsupported kind", "convert it to .mp4 or .mkv")
            continue
        listing.ignored[file.suffix.lower() or "without a suffix"] += 1
        if (numbered := FRAME.fullmatch(file.name)) and file.with_suffix("") not in stems:
            frames[file.parent, numbered[1]] = frames.get((file.parent, numbered[1]), 0) + 1
    for (folder, _), count in frames.items():
        if count >= LEAST_FRAMES:
            reject_frames(folder, listing)


def reject_frames(folder: object, listing: Listing) -> None:
    listing.reject(folder, "frame folder", "its frame rate is unknown; join the pictures with ffmpeg -framerate")
