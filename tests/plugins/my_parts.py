"""Parts as a user would write them, in a file outside the package."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING:
    from torch import Tensor


class Colours(nn.Module):
    """With dropout, a bare tensor for a result, and none of the optional members."""

    def __init__(self, grid: Sequence[int] = (2, 2), scale: Tensor | float = 1.0) -> None:
        super().__init__()
        self.grid, self.scale, self.dropout = tuple(grid), scale, nn.Dropout(0.5)

    def forward(self, videos: Tensor) -> Tensor:
        return self.scale * self.dropout(nn.functional.adaptive_avg_pool3d(videos, (None, *self.grid)))


class Red(nn.Module):
    def forward(self, videos):
        return videos[:, 0].square().mean((1, 2, 3))


class PlainRed:
    def __call__(self, videos):
        return videos[:, :1].mean((2, 3, 4))


class Detached(nn.Module):
    def forward(self, videos):
        return videos.detach().mean((1, 2, 3, 4))


class Scalar(nn.Module):
    def forward(self, videos):
        return videos.mean()


class Painter(nn.Module):
    """A generator that is not Wan, with one buffer that is saved and one that is only constructed."""

    def __init__(self, width: int, channels: int = 6) -> None:
        super().__init__()
        self.inner, self.outer = nn.Conv3d(channels, width, 1), nn.Conv3d(width, channels, 1)
        self.register_buffer("gain", 1 + torch.rand(channels, 1, 1, 1))
        self.register_buffer("ramp", torch.linspace(-1, 1, width).view(-1, 1, 1, 1), persistent=False)

    def forward(self, latents, timestep, cache, *, write=False):
        if write:
            cache.advance(latents.shape[2])
        hidden = self.inner(latents) + self.ramp * (timestep / 1000 + cache.text.mean((1, 2))).view(-1, 1, 1, 1, 1)
        return self.gain * self.outer(hidden.tanh())


class OnlyOnRankZero(Red):
    def __init__(self):
        super().__init__()
        if os.environ["RANK"] != "0":
            raise OSError("no such file on this node")
