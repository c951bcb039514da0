"""More clips from a little footage: overlapping windows with seeded crops, each on its own side of the split."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainer.bank.catalogue import HELD_OUT, TRAIN, Clip, by_video, grouped
from trainer.config.schema import Data, Video
from trainer.data.listing.account import UNCAPTIONED
from trainer.data.video.timeline import Crop
from trainer.runtime.seeding import random_state

MOST_ZOOM = 1.15
MOST_FROM_ONE = 64  # windows that start in one clip


def with_windows(clips: list[Clip], data: Data, video: Video) -> list[Clip]:
    """Each caption is filled up to an equal share of `data.windows`, so that a long video does not swamp the rest."""
    if not data.windows or len(clips) >= data.windows or any(clip.caption == UNCAPTIONED for clip in clips):
        return clips
    latest = {id(clip): offset for own in by_video(clips) for clip, offset in _latest_starts(own, video)}
    found = {clip.id: clip for clip in clips}
    for side, share in ((TRAIN, 1 - data.held_out), (HELD_OUT, data.held_out)):
        groups = grouped([clip for clip in clips if clip.split == side], lambda clip: clip.caption)
        for group in groups:
            usable = [clip for clip in group if latest[id(clip)] or clip.zoom > 1.01]
            count = min(round(share * data.windows / len(groups)) - len(group), MOST_FROM_ONE * len(usable))
            for number in range(count):
                clip = usable[number * len(usable) // count]
                window = _window(clip, latest[id(clip)], number, video)
                found.setdefault(window.id, window)
    windows = sorted(list(found.values())[len(clips) :], key=lambda clip: (clip.video, clip.start))
    return clips + windows


def _latest_starts(clips: Sequence[Clip], video: Video) -> Iterator[tuple[Clip, int]]:
    """For each clip of a video, by how many frames a window can follow it without reaching the other side."""
    boundary = dict.fromkeys((TRAIN, HELD_OUT), float("inf"))  # where each side next begins
    for clip in sorted(clips, key=lambda clip: -clip.start):
        room = (boundary[HELD_OUT if clip.split == TRAIN else TRAIN] - clip.start) * video.fps - video.frames
        yield clip, int(max(0, min(len(clip.sequel), room + 0.01)))
        boundary[clip.split] = clip.start


def _window(clip: Clip, latest: int, number: int, video: Video) -> Clip:
    random = random_state(0, "window", clip.id, number)
    offset, side = int(random.randint(latest + 1)), round(1000 / random.uniform(1, min(max(clip.zoom, 1), MOST_ZOOM)))
    left, top = random.randint(1001 - side, size=2).tolist()
    frames, start = (*clip.frames, *clip.sequel)[offset : offset + video.frames], clip.start + offset / video.fps
    return replace(clip, start=round(start, 3), frames=frames, crop=Crop(left, top, side), flaws=())
