"""What raw footage holds besides usable pictures: cuts, black, frozen and fading stretches, and bars."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.data.video.bars import DARK, Look, bars_in, look_at
from trainer.data.video.decoding import Margins, Track, upright
from trainer.data.video.near_duplicates import picture_hash
from trainer.data.video.shots import Picture, ShotFinder, contrast, lit_part
from trainer.data.video.timeline import Timeline

BLACK, FROZEN, FADING = "black", "frozen", "fading"
THUMBNAIL = (96, 54)
LOOKS_A_SECOND = 4  # for bars and hashes
MOST_HASHES = 256
SHORTEST_FADE = 0.2  # seconds; also the longest that a repeated frame may hold one up
BLACKEST, LIT_SHARE = 15, 0.005  # a frame is black if fewer of its pixels are brighter
STIR = 0.12  # of the contrast: any one spot that changes by more is moving


class Footage:
    """Give `inspect` to `read_timeline`. Frames are numbered as the decoder gives them."""

    def __init__(self, clip_seconds: float, keeps_stills: bool = False) -> None:
        self.still_seconds = np.inf if keeps_stills else min(1.0, 0.7 * clip_seconds)
        self.shots: list[int] = []  # the first frame of each shot but the first
        self.flaws: dict[str, NDArray[np.bool_]] = {}
        self.looks: dict[int, Look] = {}
        self.hashes: list[int] = []

    def inspect(self, frames: Iterator[Any], track: Track) -> None:
        finder, levels, black, stills = ShotFinder(track.nominal), [], [], []
        still, tolerance, part = None, 0.0, (slice(None), slice(None), slice(None))
        for number, picture in enumerate(self._thumbnails(frames, track)):
            finder.see(picture)
            grey = picture.mean(0)
            black.append((grey > BLACKEST).mean() < LIT_SHARE)
            if still is None or np.abs(grey - still).max() > tolerance:
                part = lit_part(picture)
                still, tolerance = grey, max(2.0, STIR * contrast(picture[part]))
                stills.append(number)
            levels.append(float(picture[part].mean()))
        if not levels:
            return
        lengths = np.diff(stills, append=len(levels))
        frozen = np.repeat((lengths - 1) * track.nominal >= self.still_seconds - 1e-3, lengths)
        self.flaws = {BLACK: np.array(black), FROZEN: frozen, FADING: _fading(np.array(levels), track.nominal)}
        self.shots, self.hashes = finder.shots(), self.hashes[:: -(-len(self.hashes) // MOST_HASHES) or 1]

    def _thumbnails(self, frames: Iterator[Any], track: Track) -> Iterator[Picture]:
        from av.video.reformatter import VideoReformatter

        small: Any = VideoReformatter()
        grey: Any = VideoReformatter()
        every = max(1.0, 1 / (LOOKS_A_SECOND * track.nominal))
        for number, frame in enumerate(frames):
            ranges = {"src_color_range": frame.color_range, "dst_color_range": "JPEG", "threads": 1}
            if number >= round(len(self.looks) * every):
                picture = track.hidden.inside(grey.reformat(frame, format="gray", **ranges).to_ndarray())
                look = self.looks[number] = look_at(picture)
                shown = upright(look.margins.inside(picture) if any(look.edges) else picture, frame)
                if min(shown.shape) >= 8 and shown[::4, ::4].std() > 4:
                    self.hashes.append(picture_hash(shown))
            thumbnail = small.reformat(frame, *THUMBNAIL, "rgb24", interpolation="AREA", **ranges).to_ndarray()
            yield thumbnail.transpose(2, 0, 1).astype(np.float32, order="C")

    def bars(self, first: int, last: int) -> Margins:
        """Around these frames."""
        return bars_in([look for number, look in self.looks.items() if first <= number <= last])

    def stretches(self, timeline: Timeline) -> Iterator[tuple[int, int, str]]:
        """Ranges of places on the timeline that lie within one shot, each with its flaw or an empty string."""
        flaws = {name: mask[timeline.order] for name, mask in self.flaws.items()}
        flaws[FROZEN] |= np.diff(timeline.times, append=timeline.seconds) > max(self.still_seconds, 1.0)
        states = np.select([flaws[name] for name in (BLACK, FADING, FROZEN)], [BLACK, FADING, FROZEN], "")
        is_edge = (states[1:] != states[:-1]) | (np.isin(timeline.order[1:], self.shots) & (states[1:] == ""))
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(is_edge) + 1).tolist(), len(states)]):
            yield start, stop, str(states[start])


def _fading(levels: NDArray[np.float64], seconds_a_frame: float) -> NDArray[np.bool_]:
    """Frames whose brightness moves steadily to or from nearly black, or nearly white."""
    fading, steps = np.zeros(len(levels), bool), np.diff(levels)
    reach = min(max(1, int(SHORTEST_FADE / seconds_a_frame)), 60)
    # An encoder refines a repeated frame a little, in either direction.
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(np.abs(steps), (reach, reach + 1)), 2 * reach + 1)
    moves = np.flatnonzero(np.abs(steps) > np.maximum(0.1 * nearby.max(1)[:-1], max(0.1, 4 * seconds_a_frame)))
    pauses = np.diff(moves) > reach
    for run in np.split(moves, np.flatnonzero(pauses | (np.diff(np.sign(steps[moves])) != 0)) + 1):
        run = run[np.abs(steps[run]) >= 0.1 * np.abs(steps[run]).max(initial=0)]
        if len(run) < 3 or (run[-1] + 1 - run[0]) * seconds_a_frame < SHORTEST_FADE - 1e-3:
            continue
        (low, high), change = sorted(levels[[run[0], run[-1] + 1]]), np.abs(steps[run])
        for near, far in ((low, high), (255 - high, 255 - low)):
            if change.max() < 0.5 * change.sum() and far > 1.5 * DARK and near < min(0.2 * far, 1.5 * DARK):
                fading[run[0] : run[-1] + 2] = True
    return fading
