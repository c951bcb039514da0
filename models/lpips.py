"""LPIPS 0.1 on VGG-16 (Zhang et al., 2018), from safetensors. Its libraries need torchvision and pickled weights."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from models.errors import ModelError
from models.hub import Pretrained

CALIBRATION = Path(__file__).parent / "bundled/lpips/vgg.safetensors"  # the authors' weight for each channel
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # channels and convolutions
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


def vgg_features() -> nn.Sequential:
    """Numbered as in torchvision and timm."""
    layers: list[nn.Module] = []
    width = 3
    for channels, convolutions in STAGES:
        for _ in range(convolutions):
            layers += [nn.Conv2d(width, channels, 3, padding=1), nn.ReLU()]
            width = channels
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-1])


class Lpips(nn.Module):
    least_side = 2 ** (len(STAGES) - 1)

    def __init__(self, model: str) -> None:
        super().__init__()
        weights: dict[str, Tensor] = {}
        for file in Pretrained(model).files:
            with safe_open(file, "pt") as opened:
                names = [name for name in opened.keys() if name.startswith("features.")]  # noqa: SIM118
                weights |= {name.removeprefix("features."): opened.get_tensor(name).float() for name in names}
        with torch.device("meta"):
            self.features = vgg_features()
        try:
            self.features.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            raise ModelError(f"{model} is not VGG-16. Give timm/vgg16.tv_in1k, or a copy of its folder.") from error
        self.calibration = nn.ParameterList(weight for _, weight in sorted(load_file(CALIBRATION).items()))

    @torch.no_grad()
    def forward(self, pictures: Tensor, real: Tensor) -> Tensor:
        """The distance of each of the `pictures` from the `real` one. All are [3, rows, columns] in [0, 1]."""
        values = torch.cat((real[None], pictures)).to(self.calibration[0])
        values = (values - values.new_tensor(MEAN).view(3, 1, 1)) / values.new_tensor(DEVIATION).view(3, 1, 1)
        stages = []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                stages.append(values)
            values = layer(values)
        distances = values.new_zeros(len(pictures))
        for features, weights in zip([*stages, values], self.calibration, strict=True):
            units = F.normalize(features, dim=1)
            distances += (units[1:] - units[0]).square().mean((2, 3)) @ weights
        return distances
