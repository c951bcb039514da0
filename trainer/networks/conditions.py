"""What a video is generated from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


@dataclass(frozen=True)
class Condition:
    text: str
    tokens: Tensor  # [tokens, width]: the text's embedding, without padding
    positions: int  # the length that the generator sees it padded to
    prompt: Tensor | None = None  # [width]: a unit embedding, for a prompt-aware kernel
    given: Tensor | None = None  # [channels, frames, rows, columns]: latents that the video continues
    clip: int | None = None  # the reference clip whose caption this is


class ConditionSource(Protocol):
    def __len__(self) -> int: ...

    def take(self, indices: Sequence[int]) -> list[Condition]: ...


def text_of(conditions: Sequence[Condition]) -> Tensor:
    """[videos, positions, width]. Wan attends to the zeros at the padding, without a mask."""
    first = conditions[0]
    text = first.tokens.new_zeros(len(conditions), first.positions, first.tokens.shape[1])
    for row, condition in zip(text, conditions, strict=True):
        row[: len(condition.tokens)] = condition.tokens
    return text


def prompts_of(conditions: Sequence[Condition]) -> Tensor | None:
    return _stacked([condition.prompt for condition in conditions])


def given_of(conditions: Sequence[Condition]) -> Tensor | None:
    return _stacked([condition.given for condition in conditions])


def _stacked(tensors: list[Tensor | None]) -> Tensor | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if 0 < len(present) < len(tensors):
        raise ValueError("The conditions of one batch must all have the same parts.")
    return torch.stack(present) if present else None
