"""Layers of the Wan decoder with the same results and fewer passes over memory, which is what limits it on a GPU."""

import torch
import torch.nn.functional as F
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, WanRMS_norm, WanUpsample
from torch import Tensor, nn


class _FusedNorm(nn.Module):
    def __init__(self, norm: WanRMS_norm) -> None:
        super().__init__()
        self.gamma = norm.gamma

    def forward(self, hidden: Tensor) -> Tensor:
        return F.rms_norm(hidden.movedim(1, -1), [len(self.gamma)], self.gamma.flatten(), 1e-12).movedim(-1, 1)


class _SelfPaddingConvolution(nn.Module):
    """Leaves the padding in space to the convolution, which needs no copy for it."""

    def __init__(self, convolution: WanCausalConv3d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, hidden: Tensor, past: Tensor | None = None) -> Tensor:
        frames, height, width = self.weight.shape[2:]
        wanted = hidden.shape[2] + frames - 1
        if past is not None:
            hidden = torch.cat((past, hidden), 2)
        if hidden.shape[2] < wanted:
            hidden = F.pad(hidden, (0, 0, 0, 0, wanted - hidden.shape[2], 0))
        return F.conv3d(hidden, self.weight, self.bias, padding=(0, height // 2, width // 2))


def streamline(decoder: nn.Module) -> None:
    """Swap the layers in place. With channels last, neither cuDNN nor the norm has to transpose."""
    for parent in list(decoder.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Conv2d | nn.Conv3d):
                layout = torch.channels_last_3d if isinstance(layer, nn.Conv3d) else torch.channels_last
                layer.weight.data = layer.weight.data.contiguous(memory_format=layout)
            if isinstance(layer, WanRMS_norm):
                setattr(parent, name, _FusedNorm(layer))
            elif isinstance(layer, WanCausalConv3d):
                setattr(parent, name, _SelfPaddingConvolution(layer))
            elif isinstance(layer, WanUpsample):  # which goes through fp32
                setattr(parent, name, nn.Upsample(scale_factor=2, mode="nearest-exact"))
