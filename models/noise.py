"""Noise that belongs to a video, whatever batch or device it is made on."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Noise:
    """One random stream for each video of a batch."""

    def __init__(
        self, seeds: Sequence[int], shape: Sequence[int], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        self.streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.shape = tuple(shape)  # of one draw for one video
        self.device = device
        self.dtype = dtype

    def __call__(self) -> Tensor:
        noise = torch.empty((len(self.streams), *self.shape), pin_memory=self.device.type == "cuda")
        for row, stream in zip(noise, self.streams, strict=True):
            row.normal_(generator=stream)
        return noise.to(self.device, non_blocking=True).to(self.dtype)
