"""The one rollout that serves training, evaluation and generation, and its replay."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from models.kv_cache import KVCache
from models.protocols import Generator
from models.schedule import Schedule


@dataclass(frozen=True)
class Chunk:
    """A chunk's last denoising call, which is all that replay needs."""

    noisy: Tensor  # the call's input
    sigma: Tensor  # [batch], or [batch, frames] with 0 on a given picture
    clean: Tensor  # its prediction
    context: Tensor  # what later chunks attend to

    def map(self, function: Callable[[Tensor], Tensor]) -> "Chunk":
        clean = function(self.clean)
        context = clean if self.context is self.clean else function(self.context)
        return Chunk(function(self.noisy), function(self.sigma), clean, context)


@dataclass(frozen=True)
class Pictures:
    """First frames that some videos of a batch are held to."""

    latents: Tensor  # [batch, channels, 1, rows, columns]
    present: Tensor  # [batch]; the other rows of `latents` are 0


class Contexts(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Tensor]: ...


def add_noise(clean: Tensor, noise: Tensor, sigma: Tensor | float) -> Tensor:
    return (1 - sigma) * clean + sigma * noise


def spread(sigma: Tensor) -> Tensor:
    """Levels of videos or of their frames, shaped to multiply latents."""
    return sigma.reshape(len(sigma), 1, -1, 1, 1)


def clamped(sigma: Tensor, frames: int, present: Tensor) -> Tensor:
    """A level for each frame, with 0 on the given ones. A call then returns those unchanged, with no gradient."""
    levels = sigma[:, None].repeat(1, frames)
    levels[:, 0] *= ~present
    return levels


def denoise(generator: Generator, noisy: Tensor, sigma: Tensor, cache: KVCache) -> Tensor:
    velocity = generator(noisy, 1000 * sigma, cache)
    return noisy - spread(sigma) * velocity.to(noisy.dtype)


@torch.no_grad()
def remember(generator: Generator, latents: Tensor, cache: KVCache) -> None:
    generator(latents, latents.new_zeros(len(latents)), cache, write=True)


def new_cache(schedule: Schedule, text: Tensor, frames: int) -> KVCache:
    if schedule.window is None or frames <= schedule.window:
        return KVCache(text, frames)
    return KVCache(text, schedule.window, schedule.sink, schedule.span)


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
    pictures: Pictures | None = None,
    lead_in: int = 0,
    cache: KVCache | None = None,
) -> Iterator[Chunk]:
    """Yield the chunks of a batch of videos. Without an exit, every step runs, as at inference.

    `prefix` holds clean latents for the videos to continue from. The first `lead_in` chunks ignore the exit.
    A caller that wants the `cache` afterwards passes an empty one.
    """
    given = 0 if prefix is None else prefix.shape[2]
    cache = cache or new_cache(schedule, text, given + chunks * schedule.chunk_frames)
    for part in () if prefix is None else prefix.split(schedule.chunk_frames, 2):
        remember(generator, part, cache)

    for index in range(chunks):
        own_exit, held = None if index < lead_in else exit_index, pictures if cache.position == 0 else None
        clean = None if held is None else F.pad(held.latents, (0, 0, 0, 0, 0, schedule.chunk_frames - 1))
        for level in schedule.steps(cache.position == 0, own_exit):
            noisy, sigma = _noised(clean, noise(), level, held)
            clean = denoise(generator, noisy, sigma, cache)
        assert clean is not None
        is_noisy = schedule.context_sigma > 0 and (own_exit is not None or schedule.refine)
        context = _noised(clean, noise(), schedule.context_sigma, held)[0] if is_noisy else clean
        yield Chunk(noisy, sigma, clean, context)
        if index + 1 < chunks:
            remember(generator, context, cache)


def _noised(clean: Tensor | None, noise: Tensor, level: float, pictures: Pictures | None) -> tuple[Tensor, Tensor]:
    sigma = noise.new_full((len(noise),), level)
    if clean is None:
        return noise, sigma
    if pictures is None:
        return add_noise(clean, noise, level), sigma
    sigma = clamped(sigma, noise.shape[2], pictures.present)
    return add_noise(clean, noise, spread(sigma)), sigma


def replay(
    generator: Generator,
    schedule: Schedule,
    text: Tensor,
    chunks: list[Chunk],
    past: Contexts = (),
    only: Collection[int] | None = None,
) -> Iterator[Tensor]:
    """Repeat each chunk's last call, or those of `only` some, on its kept input and context. Yields the predictions.

    `past` holds the contexts of earlier chunks. Run the backward pass of one prediction before asking for the next.
    """
    frames = len(past) * schedule.chunk_frames + sum(chunk.noisy.shape[2] for chunk in chunks)
    cache, wanted = new_cache(schedule, text, frames), range(len(chunks)) if only is None else only
    for context in past:
        remember(generator, context.to(text.device), cache)
    for index, chunk in enumerate(chunks[: max(wanted) + 1]):
        if index in wanted:
            yield denoise(generator, chunk.noisy, chunk.sigma, cache)
        if index < max(wanted):
            remember(generator, chunk.context, cache)


def rewind(generator: Generator, chunks: list[Chunk], cache: KVCache, order: Iterable[int]) -> Iterator[Tensor]:
    """Like `replay`, on the cache that the rollout left, so with no writes.

    A call overwrites its own chunk's keys, so the `order` must fall. The cache must hold the whole video.
    """
    for index in order:
        cache.position = sum(chunk.noisy.shape[2] for chunk in chunks[:index])
        yield denoise(generator, chunks[index].noisy, chunks[index].sigma, cache)


def joined(chunks: list[Chunk]) -> Tensor:
    """The latents of whole videos."""
    return torch.cat([chunk.clean for chunk in chunks], 2)
