"""From `data.path`, a folder or a manifest, to video files and their captions."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainer.data.tables import Columns, Row, read_table
from trainer.data.text_files import MAX_CAPTION_CHARACTERS, open_text, read_lines, tidy
from trainer.errors import UserError

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .ogv .3gp .mxf .gif .y4m".split()  # noqa: SIM905
)
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
VIDEO_LISTS = ("videos.txt", "video.txt")
CAPTION_LISTS = ("prompts.txt", "prompt.txt", "captions.txt", "caption.txt")
MANIFESTS = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "videos2caption.json", *VIDEO_LISTS)
BANK_MARKER = "bank.json"
RUN_MARKERS = {"status.json", "config.yaml"}
URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


class CaptionedFile(NamedTuple):
    path: str
    caption: str


class Rejection(NamedTuple):
    source: str
    reason: str  # one of a few fixed phrases, to count by
    detail: str = ""


@dataclass
class Listing:
    sources: list[CaptionedFile] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)

    def add(self, path: str, caption: str, default_caption: str | None) -> None:
        caption = tidy(caption) or tidy(default_caption or "")
        if not caption:
            self.rejected.append(Rejection(path, "no caption", "add one, or set data.default_caption"))
        elif len(caption) > MAX_CAPTION_CHARACTERS:
            self.rejected.append(Rejection(path, "caption too long", f"over {MAX_CAPTION_CHARACTERS:,} characters"))
        else:
            self.sources.append(CaptionedFile(path, caption))


def list_sources(path: Path, columns: Columns, root: Path | None = None, default_caption: str | None = None) -> Listing:
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a folder of videos or a manifest.")
    if root is not None and not root.is_dir():
        raise UserError(f"data.root={root} is not a folder.")
    listing = Listing()
    if path.is_dir():
        files = list(_walk(path))
        manifests = _manifests(path, files)
        for manifest in manifests:
            _add_manifest(listing, manifest, columns, root, default_caption)
        if not manifests:
            _add_sidecars(listing, list(filter(_is_video, files)), files, default_caption)
    elif _is_video(path):
        _add_sidecars(listing, [path], list(path.parent.iterdir()), default_caption)
    else:
        _add_manifest(listing, path, columns, root, default_caption)
    if not listing.sources and not listing.rejected:
        raise UserError(f"{path} lists no videos. It needs video files with .txt captions beside them, or a manifest.")
    return listing


def _is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def _walk(folder: Path) -> Iterator[Path]:
    """Files in a stable order, without hidden ones, banks and runs kept inside the data, or link loops."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        skip = real in seen or BANK_MARKER in names or set(names) >= RUN_MARKERS
        seen.add(real)
        folders[:] = [] if skip else sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not skip and not name.startswith("."))


def _manifests(folder: Path, files: Sequence[Path]) -> list[Path]:
    videos = {file.with_suffix("") for file in files if _is_video(file)}
    sidecars = {file for file in files if file.suffix.lower() == ".txt" and file.with_suffix("") in videos}
    found = [file for file in files if file.name.lower() in MANIFESTS and file not in sidecars]
    if not found and not sidecars:
        found = [f for f in files if f.parent == folder and f.suffix.lower() in TABLE_SUFFIXES]
        found = [file for file in found if file.with_suffix("") not in videos]
    for file in found:
        if rivals := [other.name for other in found if other.parent == file.parent and other != file]:
            raise UserError(f"{file.parent} holds both {file.name} and {rivals[0]}. Give one of them as the path.")
    return found


def _add_sidecars(listing: Listing, videos: Sequence[Path], files: Sequence[Path], default: str | None) -> None:
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    for video in videos:
        try:
            caption = ""
            if sidecar := texts.get(video.with_suffix("")) or texts.get(video):
                with open_text(sidecar) as stream:
                    caption = stream.read(10 * MAX_CAPTION_CHARACTERS)
            listing.add(str(video), caption, default)
        except (UserError, OSError) as error:
            listing.rejected.append(Rejection(str(video), "unreadable caption", str(error)))


def _add_manifest(listing: Listing, manifest: Path, columns: Columns, root: Path | None, default: str | None) -> None:
    roots = [str(folder) for folder in (root, manifest.parent, manifest.parent / "videos") if folder]
    # One listing a folder, not one lookup a row: a manifest may name a million absent files.
    contents = functools.lru_cache(maxsize=4096)(_contents)
    rows = _paired_lines(manifest) if manifest.suffix.lower() == ".txt" else read_table(manifest, columns)
    for row in rows:
        if row.fault or not row.video:
            listing.rejected.append(
                Rejection(row.video or str(manifest), "malformed row", row.fault or "no video named")
            )
            continue
        if URL.match(row.video):
            listing.rejected.append(Rejection(row.video, "URL", "nothing is downloaded; fetch the file first"))
            continue
        folder, name = os.path.split(row.video.replace("\\", "/"))
        name = unicodedata.normalize("NFC", name)
        found = next((path for base in roots if (path := contents(base, folder).get(name))), None)
        if found:
            listing.add(found, row.caption, default)
        else:
            listing.rejected.append(Rejection(os.path.join(roots[0], folder, name), "missing"))


def _contents(base: str, folder: str) -> dict[str, str]:
    """Paths by composed name, because macOS stores accents apart from their letters."""
    folder = os.path.normpath(os.path.join(base, os.path.expanduser(folder)))
    try:
        return {unicodedata.normalize("NFC", name): os.path.join(folder, name) for name in os.listdir(folder)}
    except (OSError, ValueError):
        return {}


def _paired_lines(video_list: Path) -> Iterator[Row]:
    found = sorted(file for file in video_list.parent.iterdir() if file.name.lower() in CAPTION_LISTS)
    if len(found) != 1 or found[0] == video_list:
        have = " and ".join(file.name for file in found) or "none"
        raise UserError(f"A list of videos needs one of {', '.join(CAPTION_LISTS)} beside it; {video_list} has {have}.")
    videos, captions = read_lines(video_list, str.strip), read_lines(found[0])
    if len(videos) != len(captions) or any(c and not v for v, c in zip(videos, captions, strict=False)):
        videos, captions = list(filter(None, videos)), list(filter(None, captions))
    if len(videos) != len(captions):
        raise UserError(
            f"{video_list} has {len(videos)} videos but {found[0].name} has {len(captions)} captions. "
            "They pair by line, so the counts must agree."
        )
    return (Row(video, caption) for video, caption in zip(videos, captions, strict=True) if video)
