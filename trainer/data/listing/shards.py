"""WebDataset tars and Parquet files that hold videos, unpacked once so that each video is a file."""

import json
import shutil
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from trainer.data.listing.columns import CAPTION_COLUMNS, Columns
from trainer.data.listing.finder import VIDEO_SUFFIXES
from trainer.data.listing.segments import SegmentColumns
from trainer.data.listing.tables import cell_text, folded, read_table
from trainer.errors import UserError
from trainer.storage.files import atomic, require_space, short_hash, slug, write_json_lines

TARS = (".tar", ".tar.gz", ".tgz")
INDEX = "index.jsonl"
LARGEST_NOTE = 1 << 20
MOST_GROWTH = 20  # video does not compress, so a tar that grows more holds something else

Rows = Iterator[dict[str, Any]]


def is_tar(file: Path) -> bool:
    return file.name.lower().endswith(TARS)


def holds_videos(file: Path, columns: Columns) -> bool:
    """Whether a table has the videos themselves, and not their names."""
    if file.suffix.lower() != ".parquet":
        return False
    first = next(read_table(file, columns.could_head).rows, None)
    return first is not None and any(_video_bytes(cell) for cell in first.cells.values())


def unpacked(shard: Path, scratch: Path, columns: Columns) -> Path:
    """The manifest of the shard's videos, in a folder under `scratch`."""
    status = shard.stat()
    stamp = repr((str(shard.resolve()), status.st_size, status.st_mtime_ns, columns))
    folder = scratch / f"{slug(shard.name)}-{short_hash(stamp)}"
    if not folder.exists():
        require_space(scratch, status.st_size, f"Unpacking {shard.name} needs", "Free space or move data.cache.")
        read: Callable[[Path, Path, Columns], Rows] = _from_tar if is_tar(shard) else _from_parquet
        with atomic(folder) as partial:
            partial.mkdir()
            write_json_lines(partial / INDEX, list(read(shard, partial, columns)))
    return folder / INDEX


def _file_name(number: int, name: str, suffix: str) -> str:
    """The shard's own names are only a label, so nothing can be written outside the folder."""
    return f"{number:06d}-{slug(name, 80)}{suffix}"


def _from_tar(shard: Path, folder: Path, columns: Columns) -> Rows:
    videos: list[tuple[str, str]] = []
    notes: dict[str, dict[str, bytes]] = {}
    room = MOST_GROWTH * shard.stat().st_size + LARGEST_NOTE
    try:
        with tarfile.open(shard, "r|*") as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                if not member.isfile() or path.name.startswith(".") or not (content := archive.extractfile(member)):
                    continue
                if (room := room - member.size) < 0:
                    raise UserError(f"{shard} unpacks to over {MOST_GROWTH} times its size. Is it a shard of videos?")
                key, suffix = str(path.with_suffix("")), path.suffix.lower()
                if suffix in VIDEO_SUFFIXES:
                    videos.append((key, _file_name(len(videos), path.stem, suffix)))
                    with (folder / videos[-1][1]).open("wb") as file:
                        shutil.copyfileobj(content, file)
                elif suffix in (".txt", ".caption", ".json") and member.size <= LARGEST_NOTE:
                    notes.setdefault(key, {})[suffix] = content.read()
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"{shard} is not a whole tar file ({error}). Download it again.") from error
    for key, name in videos:
        # WebDataset's key ends at the first dot, as in 0001.video.mp4.
        short = str(PurePosixPath(key).with_name(PurePosixPath(key).name.partition(".")[0]))
        found = notes.get(key) or notes.get(short) or notes.get(f"{short}.caption", {})
        text = (found.get(".txt") or found.get(".caption", b"")).decode("utf-8-sig", "replace")
        named = caption_in_json(found.get(".json", b""), columns)
        yield {"video": name, "text": (named or text) if columns.caption else (text or named)}


def caption_in_json(content: bytes | str, columns: Columns) -> str:
    try:
        cells = {folded(key): value for key, value in json.loads(content).items()}
        return cell_text(
            [cells.get(key) for key in ([folded(columns.caption)] if columns.caption else CAPTION_COLUMNS)]
        )
    except (ValueError, AttributeError, RecursionError):
        return ""


def _video_bytes(cell: Any) -> bytes | None:
    """Hugging Face's `datasets` stores a video as an object with its bytes and its old path."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) and b"\0" in content[:64] else None


def _from_parquet(shard: Path, folder: Path, columns: Columns) -> Rows:
    table = read_table(shard, columns.could_head)
    video = caption = None
    for number, row in enumerate(table.rows):
        if video is None:
            binary = [name for name in table.names if _video_bytes(row.cells[folded(name)])]
            chosen = columns.video or (binary[0] if len(binary) == 1 else None)
            video, caption = Columns(chosen, columns.caption, columns.caption_optional).find(table.names, shard)
        name = _file_name(number, "row", ".mp4")
        (folder / name).write_bytes(_video_bytes(row.cells[video]) or b"")
        times = SegmentColumns.among(list(row.cells)) or ()
        try:
            text = cell_text(row.cells.get(caption or ""))
        except ValueError as error:
            raise UserError(f"{shard}, {row.place}: {error}.") from error
        yield {"video": name, "text": text} | {key: cell_text(row.cells[key]) for key in times if isinstance(key, str)}
