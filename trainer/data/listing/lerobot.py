"""LeRobot's sets of versions 2 and 3: each episode is a video, or a part of one, with its task and its actions."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainer.data.controls.files import ControlSource
from trainer.data.listing.account import Listing
from trainer.data.listing.columns import Columns
from trainer.data.listing.segments import Segment
from trainer.data.listing.tables import cell_text, folded, read_table
from trainer.data.listing.text_files import open_text
from trainer.errors import UserError

LARGEST_INFO = 16 << 20
FIELD = re.compile(r"\{(\w+)(?::0?(\d)d)?\}")


def set_around(file: Path) -> Path | None:
    """The folder of the set that this file describes."""
    if file.parts[-2:] != ("meta", "info.json"):
        return None
    with open_text(file, LARGEST_INFO) as stream:
        return file.parents[1] if '"codebase_version"' in stream.read() else None


def list_episodes(root: Path, columns: Columns, listing: Listing) -> None:
    try:
        with open_text(root / "meta/info.json", LARGEST_INFO) as stream:
            info = json.load(stream)
        if (version := str(info["codebase_version"]))[:3] not in ("v2.", "v3."):
            raise UserError(f"{root} is a LeRobot set of version {version[:20]}. Convert it to version 2 or 3.")
        camera, action = _camera(root, info["features"], columns, listing), columns.controls or "action"
        if columns.controls and action not in info["features"]:
            raise UserError(f"{root} has no feature {action}. It has: {', '.join(info['features'])[:300]}.")
        names = _names(info["features"].get(action, {}).get("names"))
        for episode in _episodes(root):
            number = int(episode["episode_index"])
            video, data, segment = (_in_version_3 if version.startswith("v3") else _in_version_2)(info, episode, camera)
            is_steered = columns.finds_controls and action in info["features"]
            controls = ControlSource(_inside(root, data), None, number, action, names) if is_steered else None
            listing.add(_inside(root, video), cell_text(episode.get("tasks")), segment, controls)
    except (KeyError, ValueError, TypeError, AttributeError, ZeroDivisionError, RecursionError, OverflowError) as error:
        raise UserError(f"{root / 'meta'} is not as LeRobot writes it ({error!r:.100}). Copy the set again.") from error


def _camera(root: Path, features: Mapping[str, Any], columns: Columns, listing: Listing) -> str:
    cameras = [name for name, feature in features.items() if feature["dtype"] == "video"]
    if not cameras:
        raise UserError(f"{root} keeps no camera as video. Convert its pictures to videos with LeRobot.")
    chosen = [name for name in cameras if columns.camera in (None, name, name.rpartition(".")[2])]
    if not chosen:
        raise UserError(f"{root} has no camera {columns.camera}. Set data.camera to one of: {', '.join(cameras)}.")
    if chosen[1:]:
        listing.doubts.append(f"{root}: {chosen[0]} is read. data.camera chooses among {', '.join(cameras)}.")
    return chosen[0]


def _names(names: Any) -> tuple[str, ...]:
    """A list, or an object of lists such as {"motors": [...]}."""
    if isinstance(names, dict):
        names = [name for own in names.values() if isinstance(own, list) for name in own]
    return tuple(str(name)[:64] for name in names or ())


def _episodes(root: Path) -> Iterator[Mapping[str, Any]]:
    files = sorted(root.glob("meta/episodes/*/*.parquet")) or [root / "meta/episodes.jsonl"]
    for row in (row for file in files for row in read_table(file, bool).rows):
        if row.fault:
            raise ValueError(f"{row.place} of its episodes {row.fault}")
        yield row.cells


def _in_version_2(info: Mapping[str, Any], episode: Mapping[str, Any], camera: str) -> tuple[str, str, None]:
    number = int(episode["episode_index"])
    fields = {"episode_index": number, "episode_chunk": number // int(info["chunks_size"]), "video_key": camera}
    return _filled(info["video_path"], fields), _filled(info["data_path"], fields), None


def _in_version_3(info: Mapping[str, Any], episode: Mapping[str, Any], camera: str) -> tuple[str, str, Segment]:
    def path(template: str, prefix: str) -> str:
        places = {name: int(episode[folded(f"{prefix}/{name}")]) for name in ("chunk_index", "file_index")}
        return _filled(info[template], places | {"video_key": camera})

    first = round(float(episode[folded(f"videos/{camera}/from_timestamp")]) * float(info["fps"]))
    segment = Segment(first, first + int(episode["length"]), in_frames=True)
    return path("video_path", f"videos/{camera}"), path("data_path", "data"), segment


def _filled(template: str, fields: Mapping[str, Any]) -> str:
    """Not `str.format`, which would let a file reach into our objects."""
    return FIELD.sub(lambda found: str(fields[found[1]]).zfill(int(found[2] or 0)), template)


def _inside(root: Path, name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"{name} lies outside the set")
    return str(root / name)
