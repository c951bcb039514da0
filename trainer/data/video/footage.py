"""What raw footage holds besides usable pictures: cuts, black, frozen and fading stretches, and bars."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainer.data.video.decoding import NO_MARGINS, Margins, Track
from trainer.data.video.filters import filtered
from trainer.data.video.near_duplicates import picture_hash
from trainer.data.video.timeline import Timeline

BLACK, FROZEN, FADING = "black", "frozen", "fading"
THUMBNAIL = (96, 54)
SHOT_THRESHOLD = 6  # of scdet's 100; docs/data.md has the measurements
LOOKS_A_SECOND = 4  # for bars and hashes
MOST_HASHES = 256
DARK = 10  # of 255
SHORTEST_FADE = 0.2  # seconds


class Footage:
    """Give `inspect` to `read_timeline`. Frames are numbered as the decoder gives them."""

    def __init__(self, clip_seconds: float) -> None:
        self.still_seconds = min(1.0, 0.7 * clip_seconds)
        self.shots: list[int] = []  # the first frame of each shot but the first
        self.flaws: dict[str, NDArray[np.bool_]] = {}
        self.looks: dict[int, tuple[list[int], list[bool]]] = {}  # dark margins, and whether a picture starts there
        self.hashes: list[int] = []

    def inspect(self, frames: Iterator[Any], track: Track) -> None:
        chain = [
            f"scdet=threshold={SHOT_THRESHOLD}",
            f"freezedetect=noise=0.002:duration={self.still_seconds}",
            "format=yuv444p",
            "blackdetect=d=0:pix_th=0.06:pic_th=0.995",
        ]
        levels: list[float] = []
        events: dict[str, list[int]] = {BLACK: [], FROZEN: []}
        for number, frame in enumerate(filtered(self._thumbnails(frames, track, levels), chain)):
            said = frame.metadata
            if "lavfi.scd.time" in said and number > 1:  # scdet has no earlier change to compare the first with
                self.shots.append(number)
            for flaw, prefix in ((BLACK, "lavfi.black_"), (FROZEN, "lavfi.freezedetect.freeze_")):
                moments = [said[prefix + edge] for edge in ("start", "end") if prefix + edge in said]
                events[flaw] += [round(float(moment) / track.nominal) for moment in moments]
        for flaw, edges in events.items():  # starts and ends take turns
            self.flaws[flaw] = np.searchsorted(sorted(edges), np.arange(len(levels)), "right") % 2 == 1
        self.flaws[FADING] = _fading(np.array(levels), max(3, round(SHORTEST_FADE / track.nominal)))
        self.hashes = self.hashes[:: -(-len(self.hashes) // MOST_HASHES) or 1]

    def _thumbnails(self, frames: Iterator[Any], track: Track, levels: list[float]) -> Iterator[Any]:
        from av.video.reformatter import VideoReformatter

        small: Any = VideoReformatter()
        grey: Any = VideoReformatter()
        every = max(1.0, 1 / (LOOKS_A_SECOND * track.nominal))
        for number, frame in enumerate(frames):
            ranges = {"src_color_range": frame.color_range, "dst_color_range": "JPEG", "threads": 1}
            if number >= round(len(self.looks) * every):
                self._look(number, track.hidden.inside(grey.reformat(frame, format="gray", **ranges).to_ndarray()))
            thumbnail = small.reformat(frame, *THUMBNAIL, "rgb24", interpolation="AREA", **ranges)
            levels.append(float(thumbnail.to_ndarray().mean()))
            thumbnail.pts, thumbnail.time_base = number, Fraction(track.nominal).limit_denominator(120_000)
            yield thumbnail

    def _look(self, number: int, picture: Any) -> None:
        sides = (picture.T, picture.T[::-1], picture, picture[::-1])
        across, down = picture.mean(0) > DARK, picture.mean(1) > DARK
        margins = [int(lit.argmax()) if lit.any() else len(lit) for lit in (across, across[::-1], down, down[::-1])]
        # A bar ends in a long, lit edge. A dark scene does not.
        edges = [np.median(side[min(m + 2, len(side) - 1)]) > DARK for side, m in zip(sides, margins, strict=True)]
        self.looks[number] = margins, [bool(edge) for edge in edges]
        inside = Margins(*margins).inside(picture) if any(edges) else picture
        if min(inside.shape) >= 8 and inside[::4, ::4].std() > 4:
            self.hashes.append(picture_hash(inside))

    def bars(self, first: int, last: int) -> Margins:
        """The black bars around these frames, with a pixel of their soft edge."""
        looks = [look for number, look in self.looks.items() if first <= number <= last]
        if not looks:
            return NO_MARGINS
        margins = np.quantile([margins for margins, _ in looks], 0.25, 0, method="lower")
        lit = np.mean([edges for _, edges in looks], 0) >= 0.5
        found = []
        for pair in (slice(0, 2), slice(2, 4)):
            narrow, wide = sorted(margins[pair].tolist())
            is_pair = narrow >= 2 and (lit[pair].all() or (lit[pair].any() and wide <= narrow + 2))
            found += [int(m) + 1 if is_pair and wide <= 1.25 * narrow + 2 else 0 for m in margins[pair]]
        return Margins(*found)

    def stretches(self, timeline: Timeline) -> Iterator[tuple[int, int, str]]:
        """Ranges of places on the timeline that lie within one shot, each with its flaw or an empty string."""
        flaws = {name: mask[timeline.order] for name, mask in self.flaws.items()}
        flaws[FROZEN] |= np.diff(timeline.times, append=timeline.seconds) > max(self.still_seconds, 1.0)
        states = np.select([flaws[name] for name in (BLACK, FADING, FROZEN)], [BLACK, FADING, FROZEN], "")
        is_edge = (states[1:] != states[:-1]) | (np.isin(timeline.order[1:], self.shots) & (states[1:] == ""))
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(is_edge) + 1).tolist(), len(states)]):
            yield start, stop, str(states[start])


def _fading(levels: NDArray[np.float64], shortest: int) -> NDArray[np.bool_]:
    """Frames whose brightness moves steadily to or from nearly black, or nearly white."""
    fading, start = np.zeros(len(levels), bool), 0
    steps = np.diff(levels)
    for sign, run in itertools.groupby(np.sign(steps) * (np.abs(steps) > 0.25)):
        stop = start + len(list(run))
        ends, change = sorted((levels[start], levels[stop])), np.abs(steps[start:stop])
        is_gradual = sign != 0 and stop - start >= shortest and change.max() < 0.5 * change.sum()
        for near, far in ((ends[0], ends[1]), (255 - ends[1], 255 - ends[0])):
            if is_gradual and far > 2 * DARK and near < min(0.2 * far, 1.5 * DARK):
                fading[start : stop + 1] = True
        start = stop
    return fading
