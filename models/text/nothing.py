"""For a world that only its controls steer."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from models.protocols import Fingerprint


class NoText:
    """Every text is the same token, so nothing is downloaded."""

    def __init__(self, width: int, positions: int) -> None:
        self.width, self.positions = width, positions

    def fingerprint(self) -> Fingerprint:
        return {"kind": "NoText", "width": self.width, "positions": self.positions}

    def encode(self, texts: Iterable[str], device: torch.device) -> Iterator[Tensor]:
        return (torch.linspace(-1, 1, self.width)[None] for _ in texts)
