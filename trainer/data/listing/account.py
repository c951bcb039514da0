"""The captioned files that `data.path` holds, and an account of all the others."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from trainer.data.controls.files import ControlSource
from trainer.data.listing.segments import Segment
from trainer.data.listing.text_files import MAX_CAPTION_CHARACTERS, tidy

# As default captions, these mark the files that have none: for the captioner, or to be named after the file.
UNCAPTIONED, UNNAMED = "\x01", "\x02"


class CaptionedFile(NamedTuple):
    path: str
    caption: str
    segment: Segment | None = None
    part: int = 0  # which of several sets lists it
    controls: ControlSource | None = None


class Rejection(NamedTuple):
    source: str
    reason: str  # one of a few fixed phrases, to count by
    detail: str = ""
    span: tuple[float, float] | None = None  # seconds, if only a part of the file is dropped
    example: tuple[int, ...] = ()  # some of that part's frames


@dataclass
class Listing:
    default_caption: str | None = None
    sources: list[CaptionedFile] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    defaulted: int = 0  # sources that had no caption
    ignored: Counter[str] = field(default_factory=Counter)  # files that are no videos, by suffix
    hints: list[str] = field(default_factory=list)  # where captions that were not found may be
    doubts: list[str] = field(default_factory=list)  # about what was read, for the user to check

    def add(
        self, path: str, caption: str, segment: Segment | None = None, controls: ControlSource | None = None
    ) -> None:
        own = tidy(caption)
        if not (caption := own or tidy(self.default_caption or "")):
            self.reject(path, "no caption", "add one, or set captioner.enabled=true or data.default_caption")
        elif len(caption) > MAX_CAPTION_CHARACTERS:
            self.reject(path, "caption too long", f"over {MAX_CAPTION_CHARACTERS:,} characters")
        else:
            self.defaulted += not own
            self.sources.append(CaptionedFile(path, caption, segment, controls=controls))

    def reject(self, source: object, reason: str, detail: str = "") -> None:
        self.rejected.append(Rejection(str(source), reason, detail))
