"""Continuation alignment: predict each chunk of a real clip from its real past.

On latents with uniform levels, this is flow matching, and so it is also adaptation and the warm start.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from losses.continuation import balance_factor, token_distance, velocity_error
from models.rollout import Chunk, add_noise, clamped, spread
from trainer.bank.corpus import LATENTS, Corpus
from trainer.data.draws import batches, with_picture
from trainer.errors import NonFiniteError
from trainer.networks.conditions import drawn
from trainer.networks.drift import Drift
from trainer.networks.gradients import GradientSet
from trainer.runtime.pacer import Pacer
from trainer.runtime.ranks import to_device
from trainer.runtime.seeding import derive, random_state
from trainer.update.objective import Metrics, Objective
from trainer.update.replay import Pipeline, Recording

PURE_NOISE_SHARE = 0.2  # of uniform levels; every sampler starts there
LOWEST_LEVEL = 0.02


@dataclass
class Continuation(Objective):
    pipeline: Pipeline
    corpus: Corpus
    pacer: Pacer
    seed: int
    drift_tolerance: float
    space: str  # LATENTS, or the entry whose tokens are compared
    clips: int
    uniform_levels: bool
    picture_share: float = 0.0
    first_loss: float | None = None
    loss: float = math.nan  # of the open update

    name = "continuation"
    activities = ("continuation",)

    def real_clips(self, update: int) -> list[int]:
        return drawn(self.corpus.captions, self.seed, "continuation", update, self.clips)

    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        """Of the mean loss over the global batch."""
        ranks, clips, drift = self.pipeline.student.ranks, self.real_clips(update), Drift()
        work = batches(ranks.share(range(self.clips)), self.pipeline.replay_rows)
        # Each clip weighs 1 / clips, and W undoes FSDP's average over the ranks.
        factor = ranks.size / self.clips
        total = torch.zeros((), dtype=torch.float64, device=ranks.device)
        for positions in self.pacer("continuation", work):
            own = [clips[position] for position in positions]
            total += self.microbatch(update, positions, own, factor, drift, last=positions is work[-1])
        self.loss = metrics["continuation/loss"] = float(ranks.sum(total)) / self.clips
        gradient = GradientSet.of(self.pipeline.student)
        if not math.isfinite(self.loss):
            raise NonFiniteError("the continuation loss is not finite")
        if self.space != LATENTS:
            metrics["continuation/replay_drift"] = drift.check(ranks, self.drift_tolerance)
        return gradient

    def weight(self, own: GradientSet, earlier: GradientSet, metrics: Metrics) -> float:
        theirs = metrics["continuation/mmd_grad_norm"] = earlier.norm()
        ours = metrics["continuation/grad_norm"] = own.norm()
        metrics["continuation/factor"] = balance_factor(
            mmd_norm=theirs, continuation_norm=ours, loss=self.loss, first_loss=self.first_loss or self.loss
        )
        return metrics["continuation/factor"]

    def commit(self) -> None:
        if self.first_loss is None:
            self.first_loss = self.loss

    def state(self) -> dict[str, Any]:
        return {"first_loss": self.first_loss}

    def restore(self, state: dict[str, Any]) -> None:
        self.first_loss = state["first_loss"]

    def microbatch(
        self, update: int, positions: list[int], clips: list[int], factor: float, drift: Drift, *, last: bool
    ) -> Tensor:
        """Accumulate `factor` times the gradient of the summed loss, and return that sum."""
        real = self.noised(update, positions, clips)
        return (
            self._regress(real, factor, last)
            if self.space == LATENTS
            else self._align(real, clips, factor, drift, last)
        )

    def noised(self, update: int, positions: list[int], clips: list[int]) -> Recording:
        maker = self.pipeline.maker
        latents = to_device(self.corpus.features(LATENTS, clips), maker.device, maker.dtype)
        parts = latents.split(maker.schedule.chunk_frames, 2)
        levels = torch.tensor([self._levels(update, position, len(parts)) for position in positions], dtype=maker.dtype)
        noise = maker.noise([derive(self.seed, "continuation noise", update, position) for position in positions])
        sigmas = list(to_device(levels, maker.device).T)
        if self.picture_share:
            given = torch.tensor(with_picture(self.seed, "continuation", update, self.clips, self.picture_share))
            sigmas[0] = clamped(sigmas[0], parts[0].shape[2], to_device(given[positions], maker.device))
        pairs = zip(parts, sigmas, strict=True)
        chunks = [Chunk(add_noise(clean, noise(), spread(sigma)), sigma, clean, clean) for clean, sigma in pairs]
        return Recording(self.corpus.captions.take(clips), chunks)

    def _levels(self, update: int, position: int, chunks: int) -> list[float]:
        schedule = self.pipeline.maker.schedule
        random = random_state(self.seed, "continuation levels", update, position)
        if not self.uniform_levels:
            return [float(random.choice(schedule.sigmas(index == 0))) for index in range(chunks)]
        draws = random.uniform(LOWEST_LEVEL, 1 / (1 - PURE_NOISE_SHARE), chunks)
        return [schedule.shifted(min(float(draw), 1.0)) for draw in draws]

    def _regress(self, real: Recording, factor: float, last: bool) -> Tensor:
        pipeline, losses = self.pipeline, []
        with pipeline.phases("replay"):
            for chunk, prediction in zip(real.chunks, pipeline.predictions(real), strict=True):
                loss = velocity_error(prediction, chunk.clean, chunk.sigma).sum() / len(real.chunks)
                pipeline.student.backward(factor * loss, last=last and chunk is real.chunks[-1])
                losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _align(self, real: Recording, clips: list[int], factor: float, drift: Drift, last: bool) -> Tensor:
        pipeline = self.pipeline
        with pipeline.phases("rollout"), torch.no_grad():
            pairs = zip(real.chunks, pipeline.predictions(real), strict=True)
            predicted = replace(real, chunks=[replace(chunk, clean=clean) for chunk, clean in pairs])
        features, predicted = pipeline.features(predicted, [self.space], keep_pixels=True)
        tokens = features[self.space].requires_grad_()
        wanted = to_device(self.corpus.features(self.space, clips), tokens.device, tokens.dtype)
        loss = token_distance(tokens, wanted).sum()
        (cotangent,) = torch.autograd.grad(factor * loss, tokens)
        pipeline.backward(predicted, {self.space: cotangent}, features, drift, last=last)
        return loss.detach()
