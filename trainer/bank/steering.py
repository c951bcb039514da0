"""The controls of a set of clips: which there are, which recordings cannot be used, and each clip's own."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from trainer.bank.catalogue import Clip
from trainer.config.schema import Signal
from trainer.data.controls.cells import Recorded
from trainer.data.controls.files import ControlSource, read_controls
from trainer.data.controls.poses import Rows
from trainer.data.controls.signals import aligned, leading_to, signals_of, standardised
from trainer.data.listing.account import CaptionedFile, Rejection
from trainer.errors import UserError
from trainer.networks.conditions import as_track

WITHOUT = "To train without controls, add controls.use=false."


def require_all_steered(sources: Sequence[CaptionedFile]) -> None:
    if lacking := [source.path for source in sources if source.controls is None]:
        example = next((f", as {one.path} has in {one.controls.path}" for one in sources if one.controls), "")
        raise UserError(
            f"{len(lacking):,} of {len(sources):,} videos have no controls, such as {lacking[0]}. "
            f"Give every video its own{example}, or move those without away. {WITHOUT}"
        )


def found_signals(sources: Sequence[CaptionedFile], time_stride: int) -> list[Signal]:
    require_all_steered(sources)
    recordings, faults = [], []
    for source in dict.fromkeys(one.controls for one in sources if one.controls):
        try:
            recordings.append(read_controls(source, time_stride))
        except UserError as error:
            faults.append(error)
    if not recordings:
        raise UserError(f"{faults[0]} No other video's can. {WITHOUT}")
    return signals_of(recordings)


def rows_of(recorded: Recorded, signals: Sequence[Signal], span: Sequence[int]) -> tuple[Rows, int]:
    """With the frame of the file at which they start. They are those of the whole file, or of the segment alone."""
    rows, (first, length, total) = aligned(recorded, signals), span
    for start, frames in ((0, total), (first, length)):
        if len(rows) == frames - 1 or (len(rows) == frames and not recorded.is_pose):
            return rows, start
    count, kind = (len(rows) + 1, "poses") if recorded.is_pose else (len(rows), "rows")
    raise ValueError(f"there are {count:,} {kind} for {length:,} frames; give one for each frame")


class Steering:
    def __init__(self, signals: Sequence[Signal], time_stride: int, frames: int) -> None:
        self.signals, self.time_stride, self.frames = signals, time_stride, frames
        self._rows = functools.lru_cache(maxsize=4)(self._read)  # a recording's clips come together

    def _read(self, source: ControlSource, span: tuple[int, ...]) -> tuple[Rows, int]:
        recorded = read_controls(source, self.time_stride)
        try:
            # Latents have no span: their poses were stored with them.
            return rows_of(recorded, self.signals, span) if span else (aligned(recorded, self.signals), 0)
        except ValueError as error:
            raise UserError(f"The controls in {source.path} cannot be used: {error}.") from error

    def faults(self, clips: Sequence[Clip]) -> Iterator[tuple[Clip, Rejection]]:
        known: dict[object, str] = {}
        for clip in clips:
            if (key := (clip.controls, clip.span)) not in known:
                try:
                    self.track(clip)
                    known[key] = ""
                except UserError as error:
                    known[key] = str(error)
            if known[key]:
                yield clip, Rejection(clip.source, "unusable controls", f"{known[key]} {WITHOUT}".removesuffix("."))

    def track(self, clip: Clip) -> Tensor:
        assert clip.controls is not None
        rows, start = self._rows(clip.controls, clip.span)
        frames = [frame - start for frame in clip.frames] or range(self.frames)
        own = standardised(leading_to(rows, frames), self.signals)
        return as_track(torch.from_numpy(own).float(), self.time_stride)
