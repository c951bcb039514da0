"""An exponential moving average of a network's trainable shards."""

import torch
from torch import Tensor

from trainer.networks.sharded import Sharded, Shards


class Ema:
    """Bias-corrected, so the first averaged update has weight 1. Until then it is the live weights."""

    def __init__(self, network: Sharded, decay: float, start: int, home: torch.device) -> None:
        self.network = network
        self.decay = decay
        self.start = start
        self.count = 0
        # Allocated now, so that memory does not jump at the start update.
        self.average = {name: torch.zeros_like(shard, device=home) for name, shard in network.shards().items()}
        self._staging: Tensor | None = None
        if home.type != network.device.type:
            largest = max(shard.numel() for shard in self.average.values())
            self._staging = torch.empty(largest, dtype=network.dtype, pin_memory=network.device.type == "cuda")

    def advance(self, update: int) -> None:
        if update < self.start:
            return
        self.count += 1
        weight = (1 - self.decay) / (1 - self.decay**self.count)
        for name, shard in self.network.shards().items():
            self.average[name].lerp_(self._at_home(shard), weight)

    def _at_home(self, shard: Tensor) -> Tensor:
        """Through one pinned buffer: a fresh, pageable copy of each tensor costs more than the average itself."""
        if self._staging is None:
            return shard
        return self._staging[: shard.numel()].view(shard.shape).copy_(shard)

    def shards(self) -> Shards:
        return self.average if self.count else self.network.shards()
