"""Wan's transformer for a student that starts from nothing and has minutes to learn: a frame a call."""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.errors import ModelError
from models.generators.causal_wan import CausalWan, Grid
from models.kv_cache import KVCache
from models.weights.read import plain_layout

WAVES = 4  # across and down, that tell a token where it is


class FramewiseWan(CausalWan):
    """It reads the `history` frames before as further channels, and its head gives the clean frame.

    The past then costs no pass of its own. And a patch may hold more numbers than the model is wide,
    which a head that must repeat the noise does not allow.
    """

    description = "framewise Wan transformer"
    layout = staticmethod(plain_layout)  # type: ignore[assignment]

    def __init__(self, *, in_channels: int, history: int = 2, **architecture: Any) -> None:
        if history < 1:
            raise ValueError("history must be at least 1")
        super().__init__(in_channels=in_channels * (1 + history), **architecture)
        self.history, width = history, self.proj_out.in_features
        self.place_embedding = nn.Linear(WAVES**2, width, bias=False)
        self.past_embedding = nn.Parameter(torch.randn(2, width))  # for a first frame, and for a later one
        # Through cross-attention alone the text is so weak that a long video wanders into another caption's scene.
        self.gist_embedding = nn.Linear(self.condition_embedder.text_embedder.linear_1.in_features, width)
        nn.init.zeros_(self.proj_out.weight)

    def forward(
        self, latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False, controls: Tensor | None = None
    ) -> Tensor:
        if latents.shape[2] != 1:
            raise ModelError("FramewiseWan makes one frame at a time. Set sampler.chunk_frames=1.")
        visible = range(cache.position - 1, max(cache.position - cache.capacity, -1), -1)
        if write:
            cache.latents = {place: cache.latents[place] for place in visible} | {cache.position: latents}
            cache.advance(1)
            return latents
        past = [cache.latents[place] for place in visible[: self.history]]
        sigma = timestep.reshape(-1, 1, 1, 1, 1).to(latents.dtype) / 1000
        # The best linear guess at the frame. Where there is a past, some noise stays to choose among its sequels.
        guess = latents * ((1 - sigma) / ((1 - sigma) ** 2 + sigma**2) + 0.15 * sigma * bool(past))
        changes = [2 * (later - earlier) for later, earlier in itertools.pairwise(past)]
        blank = [torch.zeros_like(latents)] * (self.history - len(past))
        hidden, time, grid = self._embedded(torch.cat([guess, *past[:1], *changes, *blank], 1), timestep)
        alone = KVCache(cache.text, 1)
        alone.text_states, alone.repeats = cache.text_states, cache.repeats
        hidden, time = hidden + self.place_embedding(_waves(grid, hidden)), time + self.past_embedding[int(bool(past))]
        gist = cache.distinct_text.mean(1).to(time.dtype)
        gist = cache.by_video(self.gist_embedding(F.layer_norm(gist, gist.shape[1:])))
        time = self._steered(time, hidden, controls, cache) + gist
        return (latents - self._transformed(hidden, time, grid, alone, write=False)) / sigma.clamp_min(1e-4)


def _waves(grid: Grid, like: Tensor) -> Tensor:
    """[tokens, WAVES ** 2]. Rotary angles tell only distances, and in a fixed camera's view things have places."""
    orders = math.pi * torch.arange(WAVES, device=like.device, dtype=like.dtype)
    down, across = (
        torch.outer((torch.arange(side, device=like.device, dtype=like.dtype) + 0.5) / side, orders).cos()
        for side in grid[1:]
    )
    return torch.kron(down, across)
