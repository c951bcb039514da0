"""From one file, and the parts of it that a manifest names, to clips and dropped stretches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trainer.config.schema import Video
from trainer.data.listing.segments import Segment
from trainer.data.video.decoding import UnusableError
from trainer.data.video.footage import Footage
from trainer.data.video.reading import read_timeline, too_short
from trainer.data.video.timeline import TIME_SLACK, Cut, Timeline

CUT, BARS = "across a cut", "letterboxed"
EXAMPLE_FRAMES = 3
ALREADY_CUT = 0.25  # seconds by which a file may differ from its only segment, and still be that segment


def cut_file(
    path: Path, segments: Sequence[Segment | None], video: Video, limit: int, inspect: bool, curate: bool, repeats: bool
) -> dict[str, Any]:
    """As JSON values: `cuts`, `drops` and `hashes`. Each segment, and with `curate` each shot, gives up to `limit`."""
    footage = Footage(video.frames / video.fps) if inspect or curate else None
    timeline = read_timeline(path, footage.inspect if footage else None)
    stretches = list(footage.stretches(timeline)) if footage else []
    cuts, drops = [], []

    def drop(row: int, start: float, end: float, why: UnusableError) -> None:
        shown = timeline.order[timeline.shown(np.linspace(start, end, 2 * EXAMPLE_FRAMES + 1)[1::2])].tolist()
        where = {"start": round(start, 3), "end": round(end, 3), "frames": shown}
        drops.append({"row": row, "reason": why.reason, "detail": why.detail, **where})

    for row, segment in enumerate(segments):
        start, end = _span(segment, timeline, alone=len(segments) == 1)
        if start >= timeline.seconds:
            drop(row, start, start, UnusableError("past the end", f"the file lasts {timeline.seconds:.2f} s"))
            continue
        pieces = _pieces(stretches, timeline, start, end) if curate else [(start, end, "")]
        for first, last, flaw in pieces:
            own = [] if flaw else timeline.cuts(first, last, video, limit)
            if not own and segment is None and (first, last, flaw) == (start, end, ""):
                raise too_short(timeline.seconds, video)
            if not own:
                drop(row, first, last, UnusableError(flaw) if flaw else too_short(last - first, video))
            if footage and curate and own:
                bars = footage.bars(own[0].frames[0], own[-1].frames[-1])
                own = [replace(cut, bars=bars) for cut in own]
            for cut in own:
                if not repeats and (shown := len(set(cut.frames))) < video.frames:
                    drop(row, cut.start, cut.start + video.frames / video.fps, _too_slow(shown, video))
                    continue
                flaws = _flaws(cut, footage) if footage and not curate else []
                cuts.append((cut.start, cut.frames, {"row": row, "bars": cut.bars, "flaws": flaws}))
    return {"cuts": cuts, "drops": drops, "hashes": footage.hashes if footage else []}


def _too_slow(frames: int, video: Video) -> UnusableError:
    found = f"{frames} different frames where video.fps={video.fps:g} needs {video.frames}, so the clip would stutter"
    return UnusableError("too slow", f"{found}; lower video.fps, or interpolate with ffmpeg -vf minterpolate")


def _span(segment: Segment | None, timeline: Timeline, alone: bool) -> tuple[float, float]:
    if segment is None:
        return 0.0, timeline.seconds
    start, end = segment.start, timeline.seconds if segment.end is None else segment.end
    if segment.in_frames:
        is_whole = alone and segment.end is not None and abs(end - start - len(timeline.times)) <= 1
        start, end = (
            timeline.time_of(int(start)),
            timeline.seconds if segment.end is None else timeline.time_of(int(end)),
        )
    else:
        is_whole = alone and segment.end is not None and abs(end - start - timeline.seconds) <= ALREADY_CUT
    # Published sets keep the times at which each of their files was cut from a longer one.
    if is_whole and start > 0:
        return 0.0, timeline.seconds
    # From the first frame that begins within it, so that nothing of the shot before is shown.
    first = int(np.searchsorted(timeline.times, start - TIME_SLACK - timeline.jitter))
    return timeline.time_of(first), min(end, timeline.seconds)


def _pieces(
    stretches: Sequence[tuple[int, int, str]], timeline: Timeline, start: float, end: float
) -> Iterator[tuple[float, float, str]]:
    for first, stop, flaw in stretches:
        span = max(start, timeline.time_of(first)), min(end, timeline.time_of(stop))
        if span[1] - span[0] > TIME_SLACK:
            yield *span, flaw


def _flaws(cut: Cut, footage: Footage) -> list[str]:
    first, last = min(cut.frames), max(cut.frames)
    if flaw := next((name for name, mask in footage.flaws.items() if mask[cut.frames].mean() > 0.25), None):
        return [flaw]
    return [CUT] * any(first < shot <= last for shot in footage.shots) + [BARS] * any(footage.bars(first, last))
