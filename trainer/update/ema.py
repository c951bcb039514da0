"""An exponential moving average of the student's trainable shards."""

import torch
from torch import Tensor, nn

from trainer.networks.student import Shards, Student


class Ema:
    """Bias-corrected, so the first averaged update has weight 1. Until then it is the live weights."""

    def __init__(self, student: Student, decay: float, start: int, home: torch.device) -> None:
        self.student = student
        self.decay = decay
        self.start = start
        self.count = 0
        # Allocated now, so that memory does not jump at the start update.
        self.average = {name: torch.zeros_like(shard, device=home) for name, shard in student.shards().items()}
        self._staging: Tensor | None = None
        if home.type != student.device.type:
            largest = max(shard.numel() for shard in self.average.values())
            self._staging = torch.empty(largest, dtype=student.dtype, pin_memory=student.device.type == "cuda")

    @property
    def parameters(self) -> dict[str, nn.Parameter]:
        """The live parameters that it tracks."""
        return self.student.parameters

    def advance(self, update: int) -> None:
        if update < self.start:
            return
        self.count += 1
        weight = (1 - self.decay) / (1 - self.decay**self.count)
        for name, shard in self.student.shards().items():
            self.average[name].lerp_(self._at_home(shard), weight)

    def _at_home(self, shard: Tensor) -> Tensor:
        """Through one pinned buffer: a fresh, pageable copy of each tensor costs more than the average itself."""
        if self._staging is None:
            return shard
        return self._staging[: shard.numel()].view(shard.shape).copy_(shard)

    def shards(self) -> Shards:
        return self.average if self.count else self.student.shards()
