"""A frozen Wan transformer as an encoder of latents, which needs no decoding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from diffusers import WanTransformer3DModel
from torch import Tensor

from models.encoders.layered import LayeredEncoder
from models.errors import ModelError
from models.hub import RANDOM, Pretrained, seeded
from models.rollout import add_noise
from models.weights.read import Weights, open_weights


class WanLatent(LayeredEncoder):
    """Block outputs for a whole video.

    Direct Forcing gives it clean latents, with `timestep` as a label only, and the video's own text. With
    `noised`, the latents get one fixed noise draw at that level; without `own_text`, the text is empty.
    """

    reads = "latents"
    noise: Tensor

    def __init__(
        self,
        model: str,
        layers: Sequence[int],
        timestep: float = 300,
        key: str | None = None,
        tokens: int | None = None,
        pool: Sequence[int] | None = None,
        architecture: Mapping[str, Any] | None = None,
        noised: bool = True,
        own_text: bool = False,
    ) -> None:
        # Only departures from the defaults are recorded, so that banks made with those stay valid.
        departures = ({} if noised else {"noised": False}) | ({"own_text": True} if own_text else {})
        super().__init__(layers, tokens, pool, timestep=float(timestep), **departures)
        self.noised, self.reads_text = noised, own_text
        if not 0 <= timestep < 1000:
            raise ValueError(f"timestep must be in [0, 1000), not {timestep}")
        weights = None if model == RANDOM else open_weights(model, key)
        shape = dict(architecture or {}) if weights is None else dict(weights.architecture)
        shape["num_layers"] = self.depth(shape["num_layers"])
        self.network: Any
        if weights is None:
            with seeded(0):
                self.network = WanTransformer3DModel(**shape)
            self.digest = Pretrained(model, architecture).digest
        else:
            with torch.device("meta"):
                self.network = WanTransformer3DModel(**shape)
            rope = self.network.rope  # its tables are in no checkpoint, so they are built for real
            self.network.rope = type(rope)(rope.attention_head_dim, rope.patch_size, rope.max_seq_len)
            kept = {n: weights.tensors[n].float() for n in self.network.state_dict() if n in weights.tensors}
            Weights(kept, shape, model).require_fit(self.network)
            self.network.load_state_dict(kept, assign=True)
            self.digest = weights.digest
        self.network.enable_gradient_checkpointing()  # or the activations of a 14B's first blocks take 50 GB
        self.eval().requires_grad_(False)
        self.timestep = timestep
        self.register_buffer("noise", torch.empty(0), persistent=False)

    def _noised(self, videos: Tensor) -> Tensor:
        if self.noise.shape != videos.shape[1:]:
            draw = np.random.RandomState(0).standard_normal(tuple(videos.shape[1:]))
            self.noise = torch.as_tensor(draw).to(videos)
        return add_noise(videos, self.noise, self.timestep / 1000)

    def forward(self, videos: Tensor, text: Tensor | None = None) -> list[Tensor]:
        config = self.network.config
        latents = self._noised(videos) if self.noised else videos
        timestep = videos.new_full((len(videos),), self.timestep)
        if text is None:  # all positions of an empty text are alike, so one stands for the 512
            text = videos.new_zeros(len(videos), 1, config.text_dim)
        if text.shape[2] != config.text_dim:
            raise ModelError(
                f"The Wan encoder reads text {config.text_dim} wide, but the text_encoder gives {text.shape[2]}. "
                "Use the text encoder that it was trained with, or set its own_text=false."
            )
        states = self.tap(self.network.blocks, lambda: self.network(latents, timestep, text.to(videos.dtype)))
        grid = [side // patch for side, patch in zip(videos.shape[2:], config.patch_size, strict=True)]
        return [self.reduce(state.unflatten(1, grid)) for state in states]
