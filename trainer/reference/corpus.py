"""What training and evaluation read from the references."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from losses.kernels import Kernel, Points
from losses.protocols import Target

LATENTS = "latents"  # the entry that holds a clip's own latents


class Corpus(Protocol):
    """Clips by index. Everything is returned in host memory."""

    def __len__(self) -> int: ...

    def text(self, clips: Sequence[int]) -> Tensor:
        """[clips, positions, width]: the captions as the generator reads them."""

    def prompts(self, clips: Sequence[int]) -> Tensor | None:
        """[clips, width]: unit caption embeddings, if the kernel is prompt-aware."""

    def features(self, entry: str, clips: Sequence[int]) -> Tensor:
        """[clips, ...] in the entry's own shape."""

    def columns(self, entry: str, clips: Sequence[int], columns: slice) -> Tensor:
        """[clips, columns] of the flattened features."""


@dataclass(frozen=True)
class Space:
    """One entry's kernel, as far as this rank's columns go."""

    columns: slice
    centre: Tensor  # [columns]: a fixed reference mean, without which fp32 distances cancel
    kernel: Kernel
    prompt_scale: float  # 0 ignores the prompts

    def points(self, features: Tensor, prompts: Tensor | None) -> Points:
        device = self.centre.device
        centred = features.to(device, non_blocking=True) - self.centre
        if prompts is None or self.prompt_scale == 0:
            return Points(centred)
        return Points(centred, prompts.to(device, torch.float64) * self.prompt_scale)


@dataclass(frozen=True)
class References:
    corpus: Corpus
    spaces: dict[str, Space]
    targets: dict[str, Target]  # the entries in the loss


def to_device(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy from the host without waiting for the GPU's queue."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, dtype, non_blocking=True)
