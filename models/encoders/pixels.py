"""Features without weights: small copies of the frames, or of their changes."""

from typing import Literal

from torch import Tensor, nn

from models.encoders.preprocess import require_frames, resize, viewed_size
from models.protocols import Fingerprint


class Pixels(nn.Module):
    """One token a frame, holding the frame at `size` x `size`, or its difference from the frame before.

    Without a size it is half the video's.
    """

    reads: Literal["pixels"] = "pixels"
    outputs = ("pixels",)

    def __init__(self, size: int | None, differences: bool = False) -> None:
        super().__init__()
        if size is not None and size < 1:
            raise ValueError(f"size must be at least 1, not {size}")
        self.size = size
        self.differences = differences

    def fingerprint(self) -> Fingerprint:
        return {"kind": "Pixels", "size": self.size, "differences": self.differences}

    def view(self, videos: Tensor) -> Tensor:
        small = resize(videos, *viewed_size(videos, self.size, share=0.5))
        if not self.differences:
            return small
        require_frames(videos, 2, "The frame-difference encoder")
        return (1 + small.diff(dim=2)) / 2

    def forward(self, videos: Tensor) -> list[Tensor]:
        return [self.view(videos).transpose(1, 2).flatten(2)]
