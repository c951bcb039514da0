"""The released Elastic Forcing procedure on this project's models, to measure against. Training never uses it.

It writes the cache after every chunk, gathers all features on every rank, runs autograd over
32-row kernel chunks, and repeats the whole rollout in replay with activation checkpointing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from losses.kernels import Points
from losses.mmd import MMDLoss
from losses.protocols import Comparison
from models.kv_cache import KVCache
from models.rollout import add_noise, denoise
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.networks.conditions import Condition
from trainer.networks.drift import Drift
from trainer.objectives.matching import Matching
from trainer.runtime.ranks import Ranks
from trainer.update.batch_plan import Microbatch
from trainer.update.fresh_videos import FreshVideos
from trainer.update.gradients import GradientSet
from trainer.update.replay import Pipeline

KERNEL_ROWS = 32


class RetainedCache(KVCache):
    """A differentiated call copies the past, so its graph survives the cache writes that follow."""

    def extend(self, layer: int, position: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if not torch.is_grad_enabled():
            return super().extend(layer, position, key, value)
        if position == 0:
            return key, value
        keys, values = self._buffers[layer]
        return torch.cat((keys[:, :position], key), 1), torch.cat((values[:, :position], value), 1)


def whole_rollout(
    pipeline: Pipeline, conditions: list[Condition], seeds: list[int], exit_index: int, grad: bool
) -> Tensor:
    schedule, frames, noise = pipeline.maker.schedule, pipeline.maker.latent_shape[1], pipeline.maker.noise(seeds)
    cache, chunks = RetainedCache(pipeline.maker.text(conditions), frames), []
    for index in range(frames // schedule.chunk_frames):
        clean, levels = None, schedule.steps(index == 0, exit_index)
        for level in levels:
            noisy = noise() if clean is None else add_noise(clean, noise(), level)
            with torch.set_grad_enabled(grad and level == levels[-1]):
                clean = denoise(pipeline.student, noisy, noisy.new_full((len(noisy),), level), cache)
        assert clean is not None
        chunks.append(clean)
        with torch.no_grad():
            context = add_noise(clean, noise(), schedule.context_sigma) if schedule.context_sigma else clean
            pipeline.student(context, context.new_zeros(len(context)), cache)
        cache.advance(schedule.chunk_frames)
    return torch.cat(chunks, 2)


def autograd_cotangents(comparison: Comparison, selected: int, loss: MMDLoss, rows: int = KERNEL_ROWS) -> Tensor:
    """For the last `selected` rows, by autograd through the wide features, `rows` rows at a time."""
    target, share = comparison.target, comparison.target.monte_carlo_share
    leaf = comparison.generated.features[-selected:].detach().requires_grad_()
    generated = torch.cat((comparison.generated.features[:-selected], leaf))

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        y_norms = y.square().sum(1)
        return torch.cat([target.kernel(c.square().sum(1, True) + y_norms - 2 * c @ y.T) for c in x.split(rows)])

    def within(x: Tensor) -> Tensor:
        values = kernel(x, x)
        return values.mean() if loss.diagonal else (values.sum() - values.trace()) / (len(x) * (len(x) - 1))

    mmd = within(generated)
    if share < 1:
        attraction = (kernel(generated, target.landmarks.features) * target.coefficients).sum(1).mean()
        mmd = mmd + (1 - share) * (target.reference_mean - 2 * attraction)
    if comparison.references is not None:
        real = comparison.references.features
        mmd = mmd + share * (within(real) - 2 * kernel(generated, real).mean())
    scale = mmd.detach().abs() + loss.floor if loss.normalize else 1.0
    return torch.autograd.grad(target.weight * mmd / scale, leaf)[0]


def require_comparable(config: Config) -> None:
    plain = (
        config.loss.enabled
        and not config.loss.arguments.get("block")
        and not config.train.anchor
        and not config.loss.by_exit
    )
    is_released = not (config.batch.chunks or config.batch.immediate or config.picture.share)
    if (
        not plain
        or config.continuation.space
        or config.sampler.window
        or config.reward
        or config.objective
        or not is_released
    ):
        raise UserError(
            "The released procedure has no continuation, reward, anchor, window, blocks, pictures or savings. "
            "Add baseline=false, or give those settings to the third contestant with fast=[...]."
        )


@contextmanager
def released_settings(pipeline: Pipeline, config: Config) -> Iterator[None]:
    module: Any = pipeline.student.module
    module.tune(recompute=True, compiled=False)
    try:
        yield
    finally:
        module.tune(recompute=config.memory.activation_checkpointing, compiled=config.compile)


def released_gradient(fresh: FreshVideos, config: Config, update: int) -> GradientSet:
    pipeline, plan, (matching,) = fresh.pipeline, fresh.plan, fresh.losses
    assert isinstance(matching, Matching)
    feature_path, conditions, work = pipeline.feature_path, fresh.conditions(update), fresh.work(update)

    def asked(microbatch: Microbatch) -> list[Condition]:
        return [conditions[position] for position in microbatch.ids]

    def rolled_out(microbatch: Microbatch, grad: bool) -> Tensor:
        seeds = plan.noise_seeds(update, microbatch.ids)
        with feature_path.phases("replay" if grad else "rollout"):
            return whole_rollout(pipeline, asked(microbatch), seeds, microbatch.exit_index, grad)

    with released_settings(pipeline, config):
        # Keeping the pixels gives it the release's count of decoder passes without the decoder's whole graph.
        first = [feature_path.features(rolled_out(m, False), asked(m), matching.entries, m.selected) for m in work]
        ids = [position for microbatch in work for position in microbatch.ids]
        with feature_path.phases("loss"):
            clips = matching.reference_clips(update, conditions)
            own = {entry: torch.cat([features[entry] for features, _ in first]) for entry in first[0][0]}
            cotangents = {entry: _cotangents(matching, clips, entry, rows, ids) for entry, rows in own.items()}
        factor = plan.population / plan.gradient / len(cotangents)
        for microbatch, (features, pixels) in zip(work, first, strict=True):
            if microbatch.selected:
                latents, rows = rolled_out(microbatch, True), [i - plan.selected.start for i in microbatch.ids]
                scaled = {entry: factor * cotangent[rows] for entry, cotangent in cotangents.items()}
                pulled = feature_path.pull_back(latents.detach(), asked(microbatch), scaled, features, Drift(), pixels)
                with feature_path.phases("replay"):
                    pipeline.student.backward(latents, pulled, last=True)
    return GradientSet.of(pipeline.student)


def _cotangents(matching: Matching, clips: list[int], entry: str, own: Tensor, ids: list[int]) -> Tensor:
    ranks, references = matching.ranks, matching.references
    space, target = references.spaces[entry], references.targets[entry]
    width = own[0].numel()
    order = torch.tensor([position for part in ranks.gather(ids) for position in part]).argsort()
    centre = _all_columns(space.centre[None], width, ranks)
    generated = _gathered(own.flatten(1), ranks)[order] - centre
    landmarks = _all_columns(target.landmarks.features.to(ranks.device), width, ranks)
    real = None
    if target.monte_carlo_share > 0:
        rows = references.corpus.columns(entry, clips, slice(None))
        real = Points(rows.to(ranks.device) - centre)
    assert isinstance(matching.loss, MMDLoss)
    comparison = Comparison(Points(generated), real, replace(target, landmarks=Points(landmarks)))
    return autograd_cotangents(comparison, matching.plan.gradient, matching.loss).view(-1, *own.shape[1:])


def _gathered(rows: Tensor, ranks: Ranks) -> Tensor:
    if ranks.size == 1:
        return rows
    parts = [torch.empty_like(rows) for _ in range(ranks.size)]
    dist.all_gather(parts, rows.contiguous())
    return torch.cat(parts)


def _all_columns(part: Tensor, width: int, ranks: Ranks) -> Tensor:
    return ranks.to_rows([part] * ranks.size, width)
