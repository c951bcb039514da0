"""The one way from conditions and seeds to videos, for training, evaluation and generation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from models.noise import Noise
from models.protocols import Decoder, Generator
from models.rollout import Chunk, rollout
from models.schedule import Schedule
from trainer.networks.conditions import Condition, given_of, text_of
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
    ) -> Iterator[Chunk]:
        """The chunks after the given frames, until the videos have `latent_frames` or their trained length."""
        schedule, trained, given = self.schedule, self.latent_shape[1], given_of(conditions)
        length = latent_frames or trained
        if schedule.window is None and length > trained:  # a window of the trained length also keeps memory flat
            schedule = replace(schedule, window=max(trained, schedule.sink + schedule.chunk_frames))
        count = -(-(length - (0 if given is None else given.shape[2])) // schedule.chunk_frames)
        text, noise = self.text(conditions), self.noise(seeds)
        return rollout(self.generator, schedule, text, noise, count, exit_index=exit_index, prefix=given)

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
