"""Motion as video codecs treat it: each patch is compared with, or moved by, every shift within a reach.

Both are convolutions in which each patch is a channel of its own, which is several times faster than shifting frames.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

REACH = 4  # pixels a frame
SIDE = 2 * REACH + 1
SHIFTS = SIDE**2  # in rows, from down and right to up and left
NOISE_FLOOR = 1e-3  # a mean squared error that is no evidence of motion
SHARPNESS = 3.0  # a shift with twice the error is 2 ** 3 times less likely
INERTIA = 0.3  # for each pixel of a shift, so that a flat patch stays where it is


@torch.no_grad()
def shift_costs(later: Tensor, earlier: Tensor, patch: Sequence[int]) -> Tensor:
    """[frames, down, across, SHIFTS]: how much less likely than by the best a patch came by each shift, as a logarithm.

    Its neighbours count too, since a small patch of an edge fits many shifts.
    """
    count, _, rows, columns = later.shape
    around = _surroundings(earlier.mean(1), patch, REACH)
    own = _surroundings(later.mean(1), patch, 0).transpose(0, 1)
    errors = F.conv2d(around.square(), torch.ones_like(own), groups=len(own))
    errors -= 2 * F.conv2d(around, own, groups=len(own))
    errors += own.square().sum((2, 3))[..., None]
    errors = errors.reshape(count, rows // patch[0], columns // patch[1], SHIFTS).contiguous()
    errors = smoothed(errors).clamp_min(0) / (patch[0] * patch[1])
    lengths = torch.arange(-REACH, REACH + 1, device=later.device).abs()
    costs = SHARPNESS * (errors + NOISE_FLOOR).log() + INERTIA * (lengths[:, None] + lengths).flatten()
    return costs - costs.amin(3, keepdim=True)


def smoothed(values: Tensor) -> Tensor:
    """The mean of each patch's [frames, down, across, channels] and its neighbours'."""
    return F.avg_pool2d(values.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)


def moved(frames: Tensor, weights: Tensor) -> Tensor:
    """Each patch is scattered over its shifts by `weights`, which are shaped as `shift_costs` and sum to 1.

    What moves is the difference from a frame's median colour, so an object neither fades nor doubles on a plain ground.
    """
    count, colours, rows, columns = frames.shape
    down, across = weights.shape[1:3]
    height, width = rows // down, columns // across
    ground = frames[:, :, ::height, ::width].flatten(2).sort(2).values[:, :, down * across // 2, None, None]
    patches = (frames - ground).view(count, colours, down, height, across, width).permute(1, 0, 2, 4, 3, 5)
    kernels = patches.reshape(colours, -1, 1, height, width).flip(3, 4)
    shares = weights.flip(3).reshape(1, -1, SIDE, SIDE).contiguous(memory_format=torch.channels_last)
    scattered = [F.conv2d(shares, own, padding=(height - 1, width - 1), groups=len(own)) for own in kernels]
    blocks = torch.cat([one.permute(0, 2, 3, 1) for one in scattered]).view(-1, count, down * across).transpose(0, 1)
    size = (height + 2 * REACH, width + 2 * REACH)
    return ground + F.fold(blocks, (rows, columns), size, padding=REACH, stride=(height, width))


def _surroundings(frames: Tensor, patch: Sequence[int], margin: int) -> Tensor:
    """From grey [frames, rows, columns] to [1, all their patches, rows, columns], each with a margin."""
    padded = F.pad(frames, (margin,) * 4, "replicate")
    around = padded.unfold(1, patch[0] + 2 * margin, patch[0]).unfold(2, patch[1] + 2 * margin, patch[1])
    return around.permute(3, 4, 0, 1, 2).flatten(2).permute(2, 0, 1)[None]
