"""The one way from conditions and seeds to videos, for training, evaluation and generation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from models.protocols import Decoder, Generator
from models.rollout import Chunk, Noise, Session
from models.schedule import Schedule
from trainer.networks.conditions import Condition, given_of, inputs_of, pictures_of, text_of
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

    def session(self, conditions: Sequence[Condition], seeds: Sequence[int], latent_frames: int) -> Session:
        """It has seen the given frames."""
        schedule, trained, given = self.schedule, self.latent_shape[1], given_of(conditions)
        if schedule.window is None and latent_frames > trained:  # a window of the trained length also keeps memory flat
            schedule = replace(schedule, window=max(trained, schedule.sink + schedule.chunk_frames))
        start = 0 if given is None else given.shape[2]
        frames = latent_frames + -(latent_frames - start) % schedule.chunk_frames
        session = Session(self.generator, schedule, self.text(conditions), self.noise(seeds), frames)
        if given is not None:
            session.observe(given.to(self.device, self.dtype), inputs_of(conditions, 0, start, self.device))
        return session

    def rollout(
        self, session: Session, conditions: Sequence[Condition], exit_index: int | None = None, lead_in: int = 0
    ) -> Iterator[Chunk]:
        """The chunks after the given frames. The first `lead_in` ignore the exit."""
        given, size = conditions[0].given, self.schedule.chunk_frames
        pictures = pictures_of(conditions, self.device, self.dtype)
        switches = {chunk: place for place, (chunk, _) in enumerate(conditions[0].switches)}
        for index, first in enumerate(range(0 if given is None else given.shape[1], session.frames, size)):
            text = self.text([one.switches[switches[index]][1] for one in conditions]) if index in switches else None
            inputs, own_exit = inputs_of(conditions, first, size, self.device), None if index < lead_in else exit_index
            yield session.step(inputs, text, exit_index=own_exit, pictures=pictures)

    def chunks(
        self, conditions: Sequence[Condition], seeds: Sequence[int], frames: int | None = None
    ) -> Iterator[Chunk]:
        """As at inference, until the videos have that many latent `frames`, or their trained length."""
        return self.rollout(self.session(conditions, seeds, frames or self.latent_shape[1]), conditions)

    @torch.no_grad()
    def stream(
        self, decoder: Decoder, conditions: Sequence[Condition], seeds: Sequence[int], frames: int
    ) -> Iterator[Tensor]:
        """Videos of any number of `frames`, as [videos, 3, some frames, rows, columns] as soon as those exist."""
        given, length = given_of(conditions), 1 + -(-(frames - 1) // decoder.time_stride)
        made = (chunk.clean for chunk in self.chunks(conditions, seeds, length))
        for pixels in decoder.stream(itertools.chain([] if given is None else [given], made)):
            if frames > 0:
                yield pixels[:, :, :frames]
            frames -= pixels.shape[2]
