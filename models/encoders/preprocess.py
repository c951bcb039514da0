"""Differentiable steps between a video and a pretrained network, and between its tokens and features."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from models.errors import ModelError

LARGEST_OWN_SIDE = 224
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def evenly_spaced(total: int, count: int, device: torch.device) -> Tensor:
    """round(linspace(0, total - 1, count)) in float64."""
    indices = torch.as_tensor(np.linspace(0, total - 1, count).round().astype(np.int64))
    return indices.to(device, non_blocking=True)


def require_frames(videos: Tensor, needed: int, encoder: str) -> None:
    if videos.shape[2] < needed:
        raise ModelError(
            f"{encoder} reads {needed} frames but the videos have {videos.shape[2]}. "
            "Lower the encoder's `frames` or raise video.frames."
        )


def spaced_frames(videos: Tensor, count: int, encoder: str) -> Tensor:
    require_frames(videos, count, encoder)
    return videos.index_select(2, evenly_spaced(videos.shape[2], count, videos.device))


def resize(videos: Tensor, height: int, width: int) -> Tensor:
    videos = videos.to(torch.promote_types(videos.dtype, torch.float32))
    if videos.shape[-2:] == (height, width):
        return videos
    planes = F.interpolate(videos.flatten(1, 2), (height, width), mode="bilinear", antialias=True)
    return planes.unflatten(1, videos.shape[1:3])


def viewed_size(videos: Tensor, size: int | None, unit: int = 1, share: float = 1.0) -> tuple[int, int]:
    """A square of `size`. Without one, a `share` of the videos' own size up to a limit, in whole units."""
    scale = share * min(1.0, LARGEST_OWN_SIDE / min(videos.shape[-2:])) / unit
    rows, columns = (size or unit * max(1, round(scale * side)) for side in videos.shape[-2:])
    return rows, columns


def resize_and_crop(videos: Tensor, short_side: int, size: int) -> Tensor:
    shortest = min(videos.shape[-2:])
    height, width = (side * short_side // shortest for side in videos.shape[-2:])
    top, left = (height - size) // 2, (width - size) // 2
    return resize(videos, height, width)[..., top : top + size, left : left + size]


def normalize(videos: Tensor) -> Tensor:
    channels = zip(videos.unbind(1), IMAGENET_MEAN, IMAGENET_DEVIATION, strict=True)
    return torch.stack([(channel - mean) / deviation for channel, mean, deviation in channels], 1)


def check_pooling(tokens: int | None, pool: Sequence[int] | None) -> None:
    if tokens is not None and pool is not None:
        raise ValueError("set tokens or pool, not both; the other must be null")
    if (tokens is not None and tokens < 1) or (pool is not None and (len(pool) != 3 or min(pool) < 1)):
        raise ValueError("tokens must be at least 1, and pool three sizes [frames, rows, columns] of at least 1")


def reduce_tokens(grid: Tensor, tokens: int | None, pool: Sequence[int] | None) -> Tensor:
    """[batch, frames, rows, columns, channels] to [batch, tokens, channels].

    Keeps `tokens` evenly spaced tokens, or averages down to the grid `pool`, or keeps all.
    """
    if pool is not None:
        if any(have % want for have, want in zip(grid.shape[1:4], pool, strict=True)):
            raise ModelError(f"An encoder's pool={list(pool)} must divide its token grid {list(grid.shape[1:4])}.")
        cells = grid.unflatten(3, (pool[2], -1)).unflatten(2, (pool[1], -1)).unflatten(1, (pool[0], -1))
        grid = cells.mean((2, 4, 6))
    flat = grid.flatten(1, 3)
    if tokens is None:
        return flat
    if tokens > flat.shape[1]:
        raise ModelError(f"An encoder has tokens={tokens} but makes only {flat.shape[1]}. Lower it.")
    return flat.index_select(1, evenly_spaced(flat.shape[1], tokens, flat.device))
