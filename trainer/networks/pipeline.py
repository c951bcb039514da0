"""The student with everything that turns its noise into features and their cotangents into gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from models.noise import Noise
from models.rollout import Chunk, joined, replay, rollout
from models.schedule import Schedule
from trainer.data.sampler import batches
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath, Features
from trainer.networks.student import Student
from trainer.reference.corpus import Corpus, to_device

# Called between microbatches with the stage and the share of it that is done. It may raise to stop.
Pause = Callable[[str, float], None]


@dataclass(frozen=True)
class Recording:
    """What replay needs of a microbatch."""

    clips: list[int]  # whose captions were the prompts
    chunks: list[Chunk]
    pixels: Tensor | None = None

    def rows(self, span: slice) -> "Recording":
        pixels = None if self.pixels is None else self.pixels[span]
        return Recording(self.clips[span], [chunk.map(lambda tensor: tensor[span]) for chunk in self.chunks], pixels)

    def to(self, device: torch.device) -> "Recording":
        chunks = [chunk.map(lambda tensor: tensor.to(device, non_blocking=True)) for chunk in self.chunks]
        return Recording(self.clips, chunks, self.pixels)


@dataclass(frozen=True)
class Pipeline:
    student: Student
    schedule: Schedule
    latent_shape: tuple[int, int, int, int]  # channels, frames, rows, columns
    feature_path: FeaturePath
    corpus: Corpus
    replay_rows: int

    def text(self, clips: Sequence[int]) -> Tensor:
        return to_device(self.corpus.text(clips), self.student.device)

    def noise(self, seeds: Sequence[int]) -> Noise:
        channels, _, rows, columns = self.latent_shape
        shape = (channels, self.schedule.chunk_frames, rows, columns)
        return Noise(seeds, shape, self.student.device, self.student.dtype)

    def generate(self, clips: Sequence[int], seeds: Sequence[int], exit_index: int | None = None) -> list[Chunk]:
        chunks = self.latent_shape[1] // self.schedule.chunk_frames
        with self.feature_path.phases("rollout"):
            text, noise = self.text(clips), self.noise(seeds)
            return list(rollout(self.student, self.schedule, text, noise, chunks, exit_index=exit_index))

    def replay_spans(self, count: int) -> list[slice]:
        return [slice(rows[0], rows[-1] + 1) for rows in batches(range(count), self.replay_rows)]

    def backward(self, kept: Recording, cotangents: Features, expected: Features, drift: Drift, *, last: bool) -> None:
        """Accumulate parameter gradients in stages: features to pixels to latents to parameters."""
        kept = kept.to(self.student.device)
        cotangent = self.feature_path.pull_back(joined(kept.chunks), cotangents, expected, drift, kept.pixels)
        for span in self.replay_spans(len(cotangent)):
            self._replay(kept.rows(span), cotangent[span], drift, last and span.stop == len(cotangent))

    def _replay(self, kept: Recording, cotangent: Tensor, drift: Drift, last: bool) -> None:
        with self.feature_path.phases("replay"):
            predictions = replay(self.student, self.schedule, self.text(kept.clips), kept.chunks)
            parts = cotangent.split(self.schedule.chunk_frames, 2)
            for chunk, part, prediction in zip(kept.chunks, parts, predictions, strict=True):
                drift.compare("latents", prediction, chunk.clean)
                self.student.backward(prediction, part, last=last and chunk is kept.chunks[-1])
