"""The tiny decoder for Wan2.1 latents, in the layout of madebyollin's taew2_1 weights."""

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from models.codecs.streaming import State, StreamingDecoder
from models.errors import ModelError
from models.hub import RANDOM, digest_files, locate, seeded
from models.protocols import Fingerprint

FILE_NAME = "taew2_1.safetensors"


def _convolution(inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


class _SoftClamp(nn.Module):
    def forward(self, latents: Tensor) -> Tensor:
        return 3 * torch.tanh(latents / 3)


class _Memory(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            _convolution(2 * width, width), nn.ReLU(), _convolution(width, width), nn.ReLU(), _convolution(width, width)
        )

    def forward(self, frames: Tensor, previous: Tensor) -> Tensor:
        return F.relu(frames + self.conv(torch.cat((frames, previous), 1)))


class _Grow(nn.Module):
    """Turns each frame into `factor` consecutive frames."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, factor * width, 1, bias=False)

    def forward(self, frames: Tensor) -> Tensor:
        return self.conv(frames).reshape(-1, *frames.shape[1:])


class TinyDecoder(StreamingDecoder):
    channels = 16
    time_stride = 4
    space_stride = 8

    def __init__(self, model: str, gradient: str = "exact", width: int = 64) -> None:
        super().__init__(gradient)
        widths = (4 * width, 2 * width, width, width)
        with seeded(0):
            layers = [_SoftClamp(), _convolution(self.channels, widths[0]), nn.ReLU()]
            for inputs, outputs, factor in zip(widths, widths[1:], (1, 2, 2), strict=False):
                layers += [_Memory(inputs) for _ in range(3)]
                layers += [nn.Upsample(scale_factor=2), _Grow(inputs, factor), _convolution(inputs, outputs, False)]
            self.decoder = nn.Sequential(*layers, nn.ReLU(), _convolution(width, 3))
        self.weights = RANDOM if model == RANDOM else self._load(model)
        self.eval().requires_grad_(False)

    def _load(self, model: str) -> str:
        file = locate(model, files=[FILE_NAME])
        file = file / FILE_NAME if file.is_dir() else file
        try:
            weights = {name: w for name, w in load_file(file).items() if name.startswith("decoder.")}
            for name, module in self.named_modules():
                if isinstance(module, _Grow):  # some files hold more frames than this decoder makes
                    weights[f"{name}.conv.weight"] = weights[f"{name}.conv.weight"][-module.conv.out_channels :]
            self.load_state_dict(weights)
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            reason = str(error).splitlines()[0]
            raise ModelError(f"{file} is not the {FILE_NAME} of madebyollin/taehv ({reason}).") from error
        return digest_files([file])

    def fingerprint(self) -> Fingerprint:
        return {"kind": "tiny_decoder", "weights": self.weights}

    def step(self, latent: Tensor, state: State) -> tuple[Tensor, State]:
        batch = len(latent)
        carried: State = []
        hidden = latent[:, :, 0].to(next(self.parameters()).dtype)
        for layer in self.decoder:
            if isinstance(layer, _Memory):
                frames = hidden.unflatten(0, (batch, -1))
                before = state[len(carried)] if state else torch.zeros_like(frames[:, :1])
                carried.append(frames[:, -1:].clone())
                hidden = layer(hidden, torch.cat((before, frames[:, :-1]), 1).flatten(0, 1))
            else:
                hidden = layer(hidden)
        frames = hidden.unflatten(0, (batch, -1)).transpose(1, 2).clamp(0, 1)
        return (frames if state else frames[:, :, -1:]), carried
