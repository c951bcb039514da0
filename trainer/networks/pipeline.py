"""The student with everything that turns its noise into features and their cotangents into gradients."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from models.rollout import Chunk, joined, replay
from trainer.data.sampler import batches
from trainer.networks.conditions import Condition
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath, Features
from trainer.networks.student import Student
from trainer.networks.videos import VideoMaker
from trainer.runtime.phases import Phases


@dataclass(frozen=True)
class Recording:
    """What replay needs of a microbatch of videos."""

    conditions: list[Condition]
    chunks: list[Chunk]
    pixels: Tensor | None = None

    def rows(self, span: slice) -> "Recording":
        chunks = [chunk.map(lambda tensor: tensor[span]) for chunk in self.chunks]
        return Recording(self.conditions[span], chunks, None if self.pixels is None else self.pixels[span])

    def to(self, device: torch.device) -> "Recording":
        chunks = [chunk.map(lambda tensor: tensor.to(device, non_blocking=True)) for chunk in self.chunks]
        return Recording(self.conditions, chunks, self.pixels)


@dataclass(frozen=True)
class Pipeline:
    student: Student
    maker: VideoMaker
    feature_path: FeaturePath
    replay_rows: int

    @property
    def phases(self) -> Phases:
        return self.feature_path.phases

    def generate(self, conditions: Sequence[Condition], seeds: Sequence[int], exit_index: int | None) -> Recording:
        with self.phases("rollout"):
            return Recording(list(conditions), list(self.maker.chunks(conditions, seeds, exit_index)))

    def features(
        self, videos: Recording, wanted: Collection[str], keep_pixels: bool = False
    ) -> tuple[Features, Recording]:
        """With the recording, which holds the pixels if they are to be kept."""
        features, pixels = self.feature_path.features(joined(videos.chunks), videos.conditions, wanted, keep_pixels)
        return features, Recording(videos.conditions, videos.chunks, pixels)

    def predictions(self, videos: Recording) -> Iterator[Tensor]:
        """Each chunk's last call, made again. Finish with one before asking for the next."""
        return replay(self.student, self.maker.schedule, self.maker.text(videos.conditions), videos.chunks)

    def backward(
        self, videos: Recording, cotangents: Features, expected: Features, drift: Drift, *, last: bool
    ) -> None:
        """Accumulate parameter gradients in stages: features to pixels to latents to parameters."""
        videos = videos.to(self.student.device)
        cotangent = self.feature_path.pull_back(
            joined(videos.chunks), videos.conditions, cotangents, expected, drift, videos.pixels
        )
        for rows in batches(range(len(cotangent)), self.replay_rows):
            span = slice(rows[0], rows[-1] + 1)
            self._replay(videos.rows(span), cotangent[span], drift, last and span.stop == len(cotangent))

    def _replay(self, videos: Recording, cotangent: Tensor, drift: Drift, last: bool) -> None:
        with self.phases("replay"):
            parts = cotangent.split(self.maker.schedule.chunk_frames, 2)
            for chunk, part, prediction in zip(videos.chunks, parts, self.predictions(videos), strict=True):
                drift.compare("latents", prediction, chunk.clean)
                self.student.backward(prediction, part, last=last and chunk is videos.chunks[-1])
