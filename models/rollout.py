"""The one rollout that serves training, evaluation and generation, and its replay."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from models.kv_cache import KVCache
from models.protocols import Generator
from models.schedule import Schedule


@dataclass(frozen=True)
class Chunk:
    """A chunk's last denoising call, which is all that replay needs."""

    noisy: Tensor  # the call's input
    sigma: Tensor  # [batch]
    clean: Tensor  # its prediction
    context: Tensor  # what later chunks attend to

    def map(self, function: Callable[[Tensor], Tensor]) -> "Chunk":
        clean = function(self.clean)
        context = clean if self.context is self.clean else function(self.context)
        return Chunk(function(self.noisy), function(self.sigma), clean, context)


def add_noise(clean: Tensor, noise: Tensor, sigma: Tensor | float) -> Tensor:
    return (1 - sigma) * clean + sigma * noise


def denoise(generator: Generator, noisy: Tensor, sigma: Tensor, cache: KVCache) -> Tensor:
    velocity = generator(noisy, 1000 * sigma, cache)
    return noisy - sigma.view(-1, 1, 1, 1, 1) * velocity.to(noisy.dtype)


@torch.no_grad()
def remember(generator: Generator, latents: Tensor, cache: KVCache) -> None:
    generator(latents, latents.new_zeros(len(latents)), cache, write=True)


def new_cache(schedule: Schedule, text: Tensor, frames: int) -> KVCache:
    if schedule.window is None or frames <= schedule.window:
        return KVCache(text, frames)
    return KVCache(text, schedule.window, schedule.sink)


@torch.no_grad()
def rollout(
    generator: Generator,
    schedule: Schedule,
    text: Tensor,
    noise: Callable[[], Tensor],
    chunks: int,
    *,
    exit_index: int | None = None,
    prefix: Tensor | None = None,
) -> Iterator[Chunk]:
    """Yield the chunks of a batch of videos. Without an exit, every step runs, as at inference.

    `prefix` holds clean latents for the videos to continue from.
    """
    given = 0 if prefix is None else prefix.shape[2]
    cache = new_cache(schedule, text, given + chunks * schedule.chunk_frames)
    for part in () if prefix is None else prefix.split(schedule.chunk_frames, 2):
        remember(generator, part, cache)
    noisy_context = schedule.context_sigma > 0 and (exit_index is not None or schedule.refine)

    for index in range(chunks):
        clean = None
        for level in schedule.steps(cache.position == 0, exit_index):
            noisy = noise() if clean is None else add_noise(clean, noise(), level)
            sigma = noisy.new_full((len(noisy),), level)
            clean = denoise(generator, noisy, sigma, cache)
        assert clean is not None
        context = add_noise(clean, noise(), schedule.context_sigma) if noisy_context else clean
        yield Chunk(noisy, sigma, clean, context)
        if index + 1 < chunks:
            remember(generator, context, cache)


def replay(generator: Generator, schedule: Schedule, text: Tensor, chunks: list[Chunk]) -> Iterator[Tensor]:
    """Repeat each chunk's last call on its kept input and context, yielding the prediction.

    Run the backward pass of one prediction before asking for the next.
    """
    cache = new_cache(schedule, text, sum(chunk.noisy.shape[2] for chunk in chunks))
    for index, chunk in enumerate(chunks):
        yield denoise(generator, chunk.noisy, chunk.sigma, cache)
        if index + 1 < len(chunks):
            remember(generator, chunk.context, cache)


def joined(chunks: list[Chunk]) -> Tensor:
    """The latents of whole videos."""
    return torch.cat([chunk.clean for chunk in chunks], 2)
