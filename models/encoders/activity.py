"""Features without weights that see how much a video moves, whichever way."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.encoders.preprocess import require_frames
from models.protocols import Fingerprint

LAGS = (1, 2, 4)  # frames. A change that moves on grows with the lag, and flicker does not
CELLS = 2  # down and across
FAINT = 0.004  # one step of an 8-bit value


class Activity(nn.Module):
    """One token for each lag, holding the logarithm of the mean change in each quarter of the picture.

    Signed differences of real clips point every way, so a still video lies amid them. Here it lies far outside.
    """

    reads: Literal["pixels"] = "pixels"
    outputs = ("activity",)

    def fingerprint(self) -> Fingerprint:
        return {"kind": "Activity", "lags": list(LAGS), "cells": CELLS, "faint": FAINT}

    def forward(self, videos: Tensor) -> list[Tensor]:
        require_frames(videos, 2, "The activity encoder")
        grey = videos.to(torch.promote_types(videos.dtype, torch.float32)).mean(1)
        small = F.avg_pool2d(grey, 2)  # so that grain does not pass for motion
        changes = [small[:, lag:] - small[:, :-lag] for lag in LAGS if lag < small.shape[1]]
        sizes = torch.stack([(change.square() + FAINT**2).sqrt().mean(1) for change in changes], 1)
        return [F.adaptive_avg_pool2d(sizes, CELLS).log().flatten(2)]
