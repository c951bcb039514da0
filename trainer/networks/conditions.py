"""What a video is generated from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from models.kv_cache import Repeats
from models.rollout import Inputs, Pictures
from trainer.data.draws import Shares, draw_clips
from trainer.runtime.ranks import to_device
from trainer.runtime.seeding import random_state

CONTROLS = "controls"  # the track that steers


@dataclass(frozen=True)
class Condition:
    text: str
    tokens: Tensor  # [tokens, width]: the text's embedding, without padding
    positions: int  # the length that the generator sees it padded to
    prompt: Tensor | None = None  # [width]: a unit embedding, for a prompt-aware kernel
    given: Tensor | None = None  # [channels, frames, rows, columns]: latents that the video continues
    picture: Tensor | None = None  # [channels, 1, rows, columns]: the latent that its first frame is held to
    tracks: Mapping[str, Tensor] = field(default_factory=dict)  # the generator's inputs, each [latent frames, ...]
    switches: tuple[tuple[int, "Condition"], ...] = ()  # later texts, each with the chunk at which it takes over
    clip: int | None = None  # the reference clip whose caption this is

    @property
    def given_frames(self) -> int:
        return 0 if self.given is None else self.given.shape[1]


class ConditionSource(Protocol):
    def __len__(self) -> int: ...

    @property
    def shares(self) -> Shares | None:
        """How often each is drawn; None if all equally."""

    def take(self, indices: Sequence[int]) -> list[Condition]: ...


def drawn(source: ConditionSource, seed: int, purpose: str, update: int, count: int) -> list[int]:
    return draw_clips(seed, purpose, update, count, len(source), source.shares)


def text_of(conditions: Sequence[Condition]) -> Tensor:
    """[videos, positions, width]. Wan attends to the zeros at the padding, without a mask."""
    first = conditions[0]
    text = first.tokens.new_zeros(len(conditions), first.positions, first.tokens.shape[1])
    for row, condition in zip(text, conditions, strict=True):
        row[: len(condition.tokens)] = condition.tokens
    return text


def repeats_of(conditions: Sequence[Condition], device: torch.device) -> Repeats | None:
    """None if no two share their embedding."""
    rows = {id(one.tokens): row for row, one in enumerate(conditions)}
    if len(rows) == len(conditions):
        return None
    places = {text: place for place, text in enumerate(rows)}
    indices = (list(rows.values()), [places[id(one.tokens)] for one in conditions])
    return Repeats(*(to_device(torch.tensor(one), device) for one in indices))


def prompts_of(conditions: Sequence[Condition]) -> Tensor | None:
    return _stacked([condition.prompt for condition in conditions])


def given_of(conditions: Sequence[Condition]) -> Tensor | None:
    return _stacked([condition.given for condition in conditions])


def inputs_of(conditions: Sequence[Condition], first: int, count: int, device: torch.device) -> Inputs:
    """Of `count` latent frames from the `first`. Past its end, a track holds its last row."""

    def rows(track: Tensor) -> Tensor:
        if first + count <= len(track):
            return track[first : first + count]
        return track[[min(frame, len(track) - 1) for frame in range(first, first + count)]]

    return {
        name: to_device(torch.stack([rows(c.tracks[name]) for c in conditions]), device)
        for name in conditions[0].tracks
    }


def as_track(rows: Tensor, time_stride: int) -> Tensor:
    """From a row for each frame to `time_stride` rows for each latent frame. The first has only one, repeated."""
    places = torch.arange(1 - time_stride, len(rows) + -(len(rows) - 1) % time_stride).clamp(0, len(rows) - 1)
    return rows[places].unflatten(0, (-1, time_stride))


def chained(source: ConditionSource, seed: int, frames: int) -> dict[str, Tensor]:
    """Tracks of that many latent frames, from random conditions one after another.

    A held row would only ever lead a long video into a wall.
    """
    random, parts = random_state(seed, "chain"), defaultdict[str, list[Tensor]](list)
    while frames > 0 and (tracks := source.take([int(random.choice(len(source), p=source.shares))])[0].tracks):
        for name, track in tracks.items():
            parts[name].append(track[1:][:frames])
        frames -= len(track) - 1
    return {name: torch.cat(own) for name, own in parts.items()}


def joined_tracks(*parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
    present = [part for part in parts if part]
    return {name: torch.cat([part[name] for part in present]) for name in (present[0] if present else ())}


def pictures_of(conditions: Sequence[Condition], device: torch.device, dtype: torch.dtype) -> Pictures | None:
    like = next((condition.picture for condition in conditions if condition.picture is not None), None)
    if like is None:
        return None
    latents = torch.stack([torch.zeros_like(like) if c.picture is None else c.picture for c in conditions])
    return Pictures(latents.to(device, dtype), torch.tensor([c.picture is not None for c in conditions], device=device))


def _stacked(tensors: list[Tensor | None]) -> Tensor | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if 0 < len(present) < len(tensors):
        raise ValueError("The conditions of one batch must all have the same parts.")
    return torch.stack(present) if present else None
