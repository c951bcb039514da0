"""The one way from conditions and seeds to videos, for training, evaluation and generation."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from models.kv_cache import KVCache
from models.noise import Noise
from models.protocols import Decoder, Generator
from models.rollout import Chunk, rollout
from models.schedule import Schedule
from trainer.networks.conditions import Condition, given_of, pictures_of, text_of
from trainer.runtime.ranks import to_device


@dataclass(frozen=True)
class VideoMaker:
    generator: Generator
    schedule: Schedule
    latent_shape: tuple[int, int, int, int]  # channels, frames, rows and columns, as trained
    device: torch.device
    dtype: torch.dtype

    def text(self, conditions: Sequence[Condition]) -> Tensor:
        return to_device(text_of(conditions), self.device)

    def noise(self, seeds: Sequence[int]) -> Noise:
        channels, _, rows, columns = self.latent_shape
        return Noise(seeds, (channels, self.schedule.chunk_frames, rows, columns), self.device, self.dtype)

    def chunks(
        self,
        conditions: Sequence[Condition],
        seeds: Sequence[int],
        exit_index: int | None = None,
        latent_frames: int | None = None,
        lead_in: int = 0,
        cache: KVCache | None = None,
    ) -> Iterator[Chunk]:
        """The chunks after the given frames, until the videos have `latent_frames` or their trained length."""
        schedule, trained, given = self.schedule, self.latent_shape[1], given_of(conditions)
        length = latent_frames or trained
        if schedule.window is None and length > trained:  # a window of the trained length also keeps memory flat
            schedule = replace(schedule, window=max(trained, schedule.sink + schedule.chunk_frames))
        count = -(-(length - (0 if given is None else given.shape[2])) // schedule.chunk_frames)
        noise, pictures = self.noise(seeds), pictures_of(conditions, self.device, self.dtype)
        starts = [0, *(min(chunk, count) for chunk, _ in conditions[0].switches), count]
        past = _Past(schedule.sink, (schedule.window or length + schedule.chunk_frames) - schedule.chunk_frames, given)
        for number, (start, stop) in enumerate(itertools.pairwise(starts)):
            # After a switch, all that the window still shows is written again under the new text.
            text = self.text([one.switches[number - 1][1] for one in conditions] if number else conditions)
            options: Any = {"exit_index": exit_index, "pictures": pictures, "lead_in": lead_in, "cache": cache}
            prefix = past.visible() if number else given
            for chunk in rollout(self.generator, schedule, text, noise, stop - start, prefix=prefix, **options):
                if stop < count:
                    past.add(chunk.context)
                yield chunk

    @torch.no_grad()
    def stream(
        self, decoder: Decoder, conditions: Sequence[Condition], seeds: Sequence[int], frames: int
    ) -> Iterator[Tensor]:
        """Videos of any number of `frames`, as [videos, 3, some frames, rows, columns] as soon as those exist."""
        given, length = given_of(conditions), 1 + -(-(frames - 1) // decoder.time_stride)
        made = (chunk.clean for chunk in self.chunks(conditions, seeds, latent_frames=length))
        for pixels in decoder.stream(itertools.chain([] if given is None else [given], made)):
            if frames > 0:
                yield pixels[:, :, :frames]
            frames -= pixels.shape[2]


class _Past:
    """The latent frames that a next chunk may attend to: the sink, and the most recent."""

    def __init__(self, sink: int, frames: int, given: Tensor | None) -> None:
        self.size, self.sink, self.recent = sink, list[Tensor](), deque[Tensor](maxlen=frames - sink)
        if given is not None:
            self.add(given)

    def add(self, latents: Tensor) -> None:
        for frame in latents.split(1, 2):
            (self.sink if len(self.sink) < self.size else self.recent).append(frame)

    def visible(self) -> Tensor | None:
        return torch.cat([*self.sink, *self.recent], 2) if self.sink or self.recent else None
