"""The part of a file that a manifest's row names."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

SECONDS = ("{}", "{}_time", "{}_s", "{}_sec", "{}_secs", "{}_second", "{}_seconds", "{}_time_seconds", "{}_time_s")
CLOCKS = ("{}_timestamp", "timestamp_{}", "time_{}", "{}_ts", "clip_{}", "segment_{}", "{}time", "{}_timecode")
FRAMES = ("{}_frame", "frame_{}", "{}_frame_index", "{}_frame_idx", "{}frame")
# Spellings, and how many of their units make a second. None counts frames.
UNITS = ((SECONDS + CLOCKS, 1), (("{}_ms", "{}_time_ms"), 1000), (FRAMES, None))
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*[.,]?\d+\.?(?:e[-+]?\d+)?) ?(?:s|secs?|seconds?)?")


class Segment(NamedTuple):
    start: float
    end: float | None  # not included; None is the end of the file
    in_frames: bool = False


class SegmentColumns(NamedTuple):
    start: str | None
    end: str | None
    duration: str | None
    a_second: int | None

    @classmethod
    def among(cls, names: Sequence[str]) -> "SegmentColumns | None":
        """`names` are folded."""

        def named(patterns: Sequence[str], *words: str) -> str | None:
            return next((p.format(word) for p in patterns for word in words if p.format(word) in names), None)

        for patterns, a_second in UNITS:
            start, end = named(patterns, "start", "begin"), named(patterns, "end", "stop")
            if start or end:
                return cls(start, end, None if end else named(patterns, "duration"), a_second)
        return None

    def read(self, cell: Callable[[str | None], str]) -> Segment | None:
        """None for a row that leaves the times blank. A ValueError says what is wrong with them."""
        start, end, duration = (self._number(name, cell(name)) for name in (self.start, self.end, self.duration))
        if start is None and end is None:
            return None
        start = start or 0.0
        end = end if duration is None else start + duration
        if end is not None and end <= start:
            raise ValueError(f"its end, {end:g}, is not after its start, {start:g}")
        return Segment(start, end, self.a_second is None)

    def _number(self, name: str | None, text: str) -> float | None:
        if not (text := unicodedata.normalize("NFKC", text).strip().lower()):
            return None
        found = TIME.fullmatch(text)
        if found and self.a_second == 1:
            value = 3600 * int(found[1] or 0) + 60 * int(found[2] or 0) + float(found[3].replace(",", "."))
        else:
            value = float(text) / (self.a_second or 1) if re.fullmatch(r"\d+(\.\d*)?", text) else math.nan
        if not value < 1e9:
            forms = "seconds or HH:MM:SS.mmm" if self.a_second == 1 else "a plain number"
            raise ValueError(f"its {name} is '{text[:40]}'; write {forms}")
        return value
