"""Which clips the bank holds: scanning the sources, cutting them, and the held-out split."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from models.hub import digest_json
from trainer.config.schema import Data, Video
from trainer.data.manifest import CaptionedFile, Listing, Rejection
from trainer.data.parallel import in_parallel
from trainer.data.video import Cut, UnusableError, find_cuts
from trainer.errors import UserError
from trainer.runtime.seeding import derive
from trainer.storage.files import checksum, read_json_lines
from trainer.tracking.console import progress

TRAIN, HELD_OUT = "train", "heldout"
MIN_CLIPS = 2  # on each side of the split; an unbiased MMD needs a pair
FEW_HELD_OUT = 4  # held out whatever the share, if that is no more than a third
MAX_SCORED = 1024  # held-out clips
MIN_VIDEOS = 5  # for a split by video


@dataclass(frozen=True)
class Clip:
    video: str  # a digest of the file's contents
    start: float
    source: str
    caption: str
    split: str = TRAIN
    frames: tuple[int, ...] = ()  # known only while the source is at hand

    @property
    def id(self) -> str:
        return f"{self.video}-{round(self.start * 1000)}"

    @property
    def cut(self) -> Cut:
        return Cut(self.start, list(self.frames))

    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("source", "caption", "split", "start", "video")}


def content_digest(file: Path) -> str:
    return checksum(file)[:24]


def by_video(clips: Sequence[Clip]) -> list[list[Clip]]:
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.video].append(clip)
    return list(groups.values())


class Scanner:
    """Remembers each file's cuts in an append-only log, so that a file is decoded for them once."""

    def __init__(self, folder: Path | None, video: Video, clips_per_video: int, distinct: bool = True) -> None:
        self.distinct = distinct  # identical files count once
        self.video = video
        self.limit = clips_per_video
        self.log = folder and folder / f"{digest_json([video.model_dump(), clips_per_video])}.jsonl"
        records = read_json_lines(self.log) if self.log else []
        self._by_stamp = {tuple(record["stamp"]): record for record in records}
        self._by_content = {record["video"]: record for record in records}

    def scan(self, listing: Listing, workers: int, remember: bool = True) -> list[Clip]:
        """The clips of the usable sources, in an order that no file name affects. The rest join the rejected."""
        clips: list[Clip] = []
        first: dict[str, str] = {}
        records = progress(in_parallel(self._record, listing.sources, workers), "Scanning", len(listing.sources))
        for record, source in zip(records, listing.sources, strict=True):
            if remember and "stamp" in record and tuple(record["stamp"]) not in self._by_stamp:
                self._remember(record)
            if "reason" in record:
                listing.rejected.append(Rejection(source.path, record["reason"], record["detail"]))
            elif self.distinct and record["video"] in first:
                listing.rejected.append(Rejection(source.path, "duplicate", f"the same as {first[record['video']]}"))
            else:
                first[record["video"]] = source.path
                clips += [Clip(record["video"], start, *source, frames=tuple(f)) for start, f in record["cuts"]]
        return sorted(clips, key=lambda clip: (clip.video, clip.start))

    def _record(self, source: CaptionedFile) -> dict[str, Any]:
        try:
            status = os.stat(source.path)
            stamp = (source.path, status.st_size, status.st_mtime_ns)
            if stamp in self._by_stamp:
                return self._by_stamp[stamp]
            if not os.path.isfile(source.path):
                return {"reason": "missing", "detail": "not a file"}
            content = content_digest(Path(source.path))
        except OSError as error:
            return {
                "reason": "missing" if isinstance(error, FileNotFoundError) else "unreadable",
                "detail": error.strerror,
            }
        if content in self._by_content:
            return self._by_content[content] | {"stamp": stamp}
        try:
            cuts = find_cuts(Path(source.path), self.video, self.limit)
        except UnusableError as error:
            # An unreadable file may be a passing fault of the file system, so it is tried again next time.
            known = {} if error.reason == "unreadable" else {"stamp": stamp, "video": content}
            return known | {"reason": error.reason, "detail": error.detail}
        return {"stamp": stamp, "video": content, "cuts": [(cut.start, cut.frames) for cut in cuts]}

    def _remember(self, record: dict[str, Any]) -> None:
        if self.log:
            self.log.parent.mkdir(exist_ok=True)
            with self.log.open("a", encoding="utf-8") as stream:
                stream.write("\n" + json.dumps(record))  # the newline first closes a line torn by a kill


def split(clips: Sequence[Clip], data: Data, trained_on: Collection[str] = ()) -> tuple[list[Clip], str]:
    """Mark the held-out clips, and say how they were chosen. Digests are random, so their order is a shuffle."""
    videos = by_video(clips)
    wanted = max(MIN_CLIPS, min(FEW_HELD_OUT, len(clips) // 3), round(data.held_out * len(clips)))
    held: list[Clip] = []
    if data.validation is not None:
        how, held = "by data.validation", [clip for clip in clips if clip.split == HELD_OUT]
    elif len(videos) >= MIN_VIDEOS or len(videos) == len(clips):
        how = "by source video"
        # A video that would swamp the held-out set comes last.
        for video in sorted(videos, key=lambda video: max(len(video), 2 * wanted)):
            held += video if len(held) < wanted else []
    else:
        how = f"by time range, as there are only {len(videos)} videos; held-out scores will flatter the model"
        # The latest clips of each video in proportion, leaving every video its first.
        lateness = [((index + 0.5) / len(video), clip) for video in videos for index, clip in enumerate(video) if index]
        held = [clip for _, clip in sorted(lateness, key=lambda pair: -pair[0])[:wanted]]
    if seen := sum(clip.id in trained_on for clip in held):
        held = [clip for clip in held if clip.id not in trained_on]
        how += f"; the clips have changed, and {seen} that the run trained on are kept out of the held-out set"
        if len(held) < MIN_CLIPS:
            raise UserError(
                "The clips have changed, and the run has trained on nearly all that would now be held out. "
                "Restore them, or name unseen ones with data.validation."
            )
    if len(held) < MIN_CLIPS or len(clips) - len(held) < MIN_CLIPS:
        raise UserError(
            f"{len(clips)} usable clips from {len(videos)} videos are too few to split: training and the held-out "
            f"set each need {MIN_CLIPS}. Add videos, raise data.clips_per_video or lower data.held_out."
        )
    ids = {clip.id for clip in held}
    return [replace(clip, split=HELD_OUT if clip.id in ids else TRAIN) for clip in clips], how


def evaluation_order(held_out: int, seed: int) -> list[int]:
    """The held-out clips whose captions are generated from, shuffled so that no few videos dominate.

    The first clip always leads: every bank has a preview of it.
    """
    return [0, *sorted(range(1, min(held_out, MAX_SCORED)), key=lambda clip: derive(seed, "captions", clip))]


def count_reasons(rejected: Sequence[Rejection]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejected).most_common())
