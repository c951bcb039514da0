"""All chunks of known videos at once: one call reads the clean ones, and one predicts each from those before it."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from models.kv_cache import KVCache
from models.protocols import Generator
from models.rollout import Chunk, Inputs, denoise, remember


class BlockCausal(KVCache):
    """Gives each chunk of a call what `cache` would hold for it. Attending by chunk skips what a mask would hide."""

    def __init__(self, cache: KVCache, lengths: Sequence[int]) -> None:
        super().__init__(cache.text, cache.capacity, cache.sink, cache.span)
        self.repeats, self.edges = cache.repeats, [0, *itertools.accumulate(lengths)]
        self._clean: dict[int, tuple[Tensor, Tensor]] = {}
        self._moved: Callable[[Tensor, int], Tensor] | None = None

    def chunks(self, frames: int) -> list[int]:
        return [end - start for start, end in self._spans(frames)]

    def seen(self, layer: int, position: int, key: Tensor, value: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        keys, values = self._clean.setdefault(layer, (key, value))  # the first call is the one that writes
        lengths = self.chunks(key.shape[1])
        parts = zip(self._spans(key.shape[1]), key.split(lengths, 1), value.split(lengths, 1), strict=True)
        return (
            (self._after(keys, own_key, start, self.sink_shift(end)), self._after(values, own_value, start, 0))
            for (start, end), own_key, own_value in parts
        )

    def move_sink(self, frames: int, moved: Callable[[Tensor, int], Tensor]) -> None:
        self._moved = moved

    def _spans(self, frames: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise(edge for edge in self.edges if 0 <= edge - self.position <= frames))

    def _after(self, clean: Tensor, own: Tensor, start: int, shift: int) -> Tensor:
        if not start:
            return own
        sink, oldest = clean[:, : min(self.sink, start)], self.sink + max(0, start + own.shape[1] - self.capacity)
        return torch.cat((self._moved(sink, shift) if shift and self._moved else sink, clean[:, oldest:start], own), 1)


def predict_together(
    generator: Generator, cache: KVCache, past: Iterable[tuple[Tensor, Inputs]], chunks: Sequence[Chunk]
) -> Sequence[Tensor]:
    """What `replay` yields, in one graph."""
    known = [(context.to(cache.text.device), inputs) for context, inputs in past]
    start = sum(context.shape[2] for context, _ in known)
    known += [(chunk.context, chunk.inputs) for chunk in chunks]
    contexts, inputs = zip(*known[:-1], strict=True)
    cache = BlockCausal(cache, [context.shape[2] for context, _ in known])
    remember(generator, torch.cat(contexts, 2), cache, **_joined(inputs))
    cache.position, lengths = start, [chunk.noisy.shape[2] for chunk in chunks]
    levels = [one.sigma.reshape(len(one.sigma), -1).expand(-1, n) for one, n in zip(chunks, lengths, strict=True)]
    noisy, own = torch.cat([chunk.noisy for chunk in chunks], 2), _joined([chunk.inputs for chunk in chunks])
    return denoise(generator, noisy, torch.cat(levels, 1), cache, **own).split(lengths, 2)


def _joined(inputs: Sequence[Inputs]) -> Inputs:
    return {name: torch.cat([own[name] for own in inputs], 1) for name in inputs[0]}
