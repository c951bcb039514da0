"""The keys and values of a video's past, in buffers allocated once."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Repeats(NamedTuple):
    """Of a batch in which some videos have the same text."""

    distinct: Tensor  # a row for each text
    places: Tensor  # [batch]: of each video's among those


def shared(tensor: Tensor, count: int) -> Tensor:
    """A batch of one, seen as a batch of that many."""
    return tensor.expand(count, *tensor.shape[1:])


class KVCache:
    """Holds `capacity` latent frames. Past that, the oldest frames after the `sink` are overwritten.

    Keys are stored after rotation, so their order does not matter and the buffer is a ring.
    Not a dataclass or dict: FSDP copies those on the way into a module, which loses writes.
    """

    def __init__(self, text: Tensor, capacity: int, sink: int = 0, span: int | None = None) -> None:
        self.text = text  # [batch, positions, width]
        self.repeats: Repeats | None = None
        self.capacity = capacity
        self.sink = sink
        self.span = span  # the sink follows, so that it and the newest frame are within this many frames
        self.position = 0  # latent frames written so far
        self.text_states: dict[int, tuple[Tensor, Tensor]] = {}
        self.latents: dict[int, Tensor] = {}  # by position, for a generator that reads the frames themselves
        self.found: tuple[Tensor, ...] = ()  # what that generator has found in them, such as objects
        self.controls: list[Tensor] = []  # the newest first, for one that reads those of earlier frames
        self._buffers: dict[int, list[Tensor]] = {}
        self._sink_keys: dict[int, Tensor] = {}  # as written; rotating the buffer again and again would round them away
        self._sink_shift = 0

    def extend(self, layer: int, position: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Place a chunk's [batch, frames, tokens, heads, width] states; return all it may attend to.

        The chunk's slots are scratch space until `advance`. The past carries no gradient.
        """
        if position != self.position:
            raise RuntimeError(
                "The KV cache moved on before the backward pass of an earlier chunk. "
                "Call backward before the next cache write."
            )
        if key.shape[1] == self.capacity:  # as for a whole video: it has no past, and no later chunk can see it
            return key, value
        if layer not in self._buffers:
            shape = (len(key), self.capacity, *key.shape[2:])
            self._buffers[layer] = [key.new_empty(shape), value.new_empty(shape)]
        frames = key.shape[1]
        runs, visible = self._runs(frames), min(position + frames, self.capacity)
        keys, values = self._buffers[layer]
        return _Place.apply(key, keys, runs, visible), _Place.apply(value, values, runs, visible)

    def branched(self, count: int) -> "KVCache":
        """Of a cache for one video: one for that many, which all have its past. Only the buffers are copied."""
        other = copy.copy(self)
        other.text = shared(self.text, count)
        first = torch.zeros(count, dtype=torch.long, device=self.text.device)
        other.repeats = Repeats(first[:1], first) if count > 1 else None
        other.text_states = {layer: (shared(k, count), shared(v, count)) for layer, (k, v) in self.text_states.items()}
        other.latents = {place: shared(latents, count) for place, latents in self.latents.items()}
        other.found = tuple(shared(one, count) for one in self.found)
        other.controls = [shared(row, count) for row in self.controls]
        other._sink_keys = {layer: shared(keys, count) for layer, keys in self._sink_keys.items()}
        other._buffers = {layer: [shared(one, count).clone() for one in own] for layer, own in self._buffers.items()}
        return other

    @property
    def nbytes(self) -> int:
        held = [*self._buffers.values(), *self.text_states.values(), self.latents.values(), self._sink_keys.values()]
        return self.text.nbytes + sum(tensor.nbytes for own in (*held, self.found) for tensor in own)

    def chunks(self, frames: int) -> list[int]:
        """The lengths of those in a call on the next `frames`."""
        return [frames]

    def seen(self, layer: int, position: int, key: Tensor, value: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Like `extend`, for each of the call's chunks."""
        return [self.extend(layer, position, key, value)]

    @property
    def distinct_text(self) -> Tensor:
        return self.text if self.repeats is None else self.text[self.repeats.distinct]

    def by_video(self, rows: Tensor) -> Tensor:
        """From what was made of `distinct_text`."""
        return rows if self.repeats is None else rows.index_select(0, self.repeats.places)

    def move_sink(self, frames: int, moved: Callable[[Tensor, int], Tensor]) -> None:
        """Before a call on the next `frames`. `moved` gives keys as they would be some frames later."""
        shift = self.sink_shift(self.position + frames)
        if shift != self._sink_shift:
            for layer, (keys, _) in self._buffers.items():
                if layer not in self._sink_keys:
                    self._sink_keys[layer] = keys[:, : self.sink].clone()
                keys[:, : self.sink] = moved(self._sink_keys[layer], shift)
            self._sink_shift = shift

    def sink_shift(self, end: int) -> int:
        """For a chunk that stops before that frame."""
        return max(0, end - self.span) if self.span and self.sink else 0

    def advance(self, frames: int) -> None:
        self.position += frames

    def _runs(self, frames: int) -> list[slice]:
        """The slots of the next frames, as contiguous runs."""
        runs: list[slice] = []
        for frame in range(self.position, self.position + frames):
            slot = frame if frame < self.sink else self.sink + (frame - self.sink) % (self.capacity - self.sink)
            start = runs.pop().start if runs and runs[-1].stop == slot else slot
            runs.append(slice(start, slot + 1))
        return runs


class _Place(torch.autograd.Function):
    """Concatenation with the past that copies only the new frames."""

    @staticmethod
    def forward(context: Any, new: Tensor, buffer: Tensor, runs: list[slice], visible: int) -> Tensor:
        context.runs = runs
        for run, part in zip(runs, new.split([r.stop - r.start for r in runs], 1), strict=True):
            buffer[:, run] = part
        return buffer[:, :visible].detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return torch.cat([gradients[0][:, run] for run in context.runs], 1), None, None, None
