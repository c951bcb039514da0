"""Continuation alignment: predict each chunk of a real clip from its real past.

On latents with uniform levels, this is flow matching, and so it is also the warm start.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from losses.continuation import token_distance, velocity_error
from models.rollout import Chunk, add_noise, joined, replay
from trainer.data.sampler import batches, draw_clips
from trainer.networks.drift import Drift
from trainer.networks.pipeline import Pause, Pipeline, Recording
from trainer.reference.corpus import LATENTS, to_device
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeding import derive, random_state

PURE_NOISE_SHARE = 0.2  # of uniform levels; every sampler starts there
LOWEST_LEVEL = 0.02


@dataclass(frozen=True)
class Continuation:
    pipeline: Pipeline
    ranks: Ranks
    seed: int
    space: str  # LATENTS, or the entry whose tokens are compared
    clips: int
    uniform_levels: bool

    def real_clips(self, update: int) -> list[int]:
        return draw_clips(self.seed, "continuation", update, self.clips, len(self.pipeline.corpus))

    def backward(self, update: int, drift: Drift, pause: Pause) -> float:
        """Accumulate the gradient of the mean loss over the global batch, and return that loss."""
        pipeline = self.pipeline
        clips = self.real_clips(update)
        work = batches(self.ranks.share(range(self.clips)), pipeline.replay_rows)
        # Each clip weighs 1 / clips, and W undoes FSDP's average over the ranks.
        factor = self.ranks.size / self.clips
        total = torch.zeros((), dtype=torch.float64, device=self.ranks.device)
        for done, positions in enumerate(work):
            pause("continuation", done / len(work))
            real = self.noised(update, positions, [clips[position] for position in positions])
            total += self.microbatch(real, factor, drift, last=done + 1 == len(work))
        return float(self.ranks.sum(total)) / self.clips

    def microbatch(self, real: Recording, factor: float, drift: Drift, *, last: bool) -> Tensor:
        """Accumulate `factor` times the gradient of the summed loss, and return that sum."""
        return self._regress(real, factor, last) if self.space == LATENTS else self._align(real, factor, drift, last)

    def noised(self, update: int, positions: list[int], clips: list[int]) -> Recording:
        pipeline, student = self.pipeline, self.pipeline.student
        latents = to_device(pipeline.corpus.features(LATENTS, clips), student.device, student.dtype)
        parts = latents.split(pipeline.schedule.chunk_frames, 2)
        levels = torch.tensor(
            [self._levels(update, position, len(parts)) for position in positions], dtype=student.dtype
        )
        noise = pipeline.noise([derive(self.seed, "continuation noise", update, position) for position in positions])
        chunks = [
            Chunk(add_noise(clean, noise(), sigma.view(-1, 1, 1, 1, 1)), sigma, clean, clean)
            for clean, sigma in zip(parts, to_device(levels, student.device).T, strict=True)
        ]
        return Recording(clips, chunks)

    def _levels(self, update: int, position: int, chunks: int) -> list[float]:
        schedule, random = self.pipeline.schedule, random_state(self.seed, "continuation levels", update, position)
        if not self.uniform_levels:
            return [float(random.choice(schedule.sigmas(index == 0))) for index in range(chunks)]
        draws = random.uniform(LOWEST_LEVEL, 1 / (1 - PURE_NOISE_SHARE), chunks)
        return [schedule.shifted(min(float(draw), 1.0)) for draw in draws]

    def _regress(self, real: Recording, factor: float, last: bool) -> Tensor:
        pipeline, losses = self.pipeline, []
        with pipeline.feature_path.phases("replay"):
            predictions = replay(pipeline.student, pipeline.schedule, pipeline.text(real.clips), real.chunks)
            for chunk, prediction in zip(real.chunks, predictions, strict=True):
                loss = velocity_error(prediction, chunk.clean, chunk.sigma).sum() / len(real.chunks)
                pipeline.student.backward(factor * loss, last=last and chunk is real.chunks[-1])
                losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _align(self, real: Recording, factor: float, drift: Drift, last: bool) -> Tensor:
        pipeline = self.pipeline
        with pipeline.feature_path.phases("rollout"), torch.no_grad():
            predictions = replay(pipeline.student, pipeline.schedule, pipeline.text(real.clips), real.chunks)
            chunks = [replace(chunk, clean=clean) for chunk, clean in zip(real.chunks, predictions, strict=True)]
        features, pixels = pipeline.feature_path.features(joined(chunks), [self.space], keep_pixels=True)
        tokens = features[self.space].requires_grad_()
        wanted = to_device(pipeline.corpus.features(self.space, real.clips), tokens.device, tokens.dtype)
        loss = token_distance(tokens, wanted).sum()
        (cotangent,) = torch.autograd.grad(factor * loss, tokens)
        pipeline.backward(Recording(real.clips, chunks, pixels), {self.space: cotangent}, features, drift, last=last)
        return loss.detach()
