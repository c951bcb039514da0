"""A ResNet, frame by frame. It shares no design with the transformers, which makes it a useful judge."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from transformers import AutoModel

from models.encoders.layered import LayeredEncoder
from models.encoders.preprocess import normalize, resize, spaced_frames, viewed_size
from models.errors import ModelError
from models.hub import Pretrained


class ResNet(LayeredEncoder):
    """Feature maps after the stages named by `layers`."""

    def __init__(
        self,
        model: str,
        layers: Sequence[int],
        frames: int,
        size: int | None,
        tokens: int | None = None,
        pool: Sequence[int] | None = None,
        architecture: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(layers, tokens, pool, frames=frames, size=size)
        source = Pretrained(model, architecture)
        config = source.config()
        if config.model_type != "resnet":
            raise ModelError(f"{model} is a {config.model_type} model, not a ResNet.")
        depth = self.depth(len(config.depths))
        config.depths, config.hidden_sizes = config.depths[:depth], config.hidden_sizes[:depth]
        self.network = source.load(AutoModel, config)
        self.digest = source.digest
        self.frames, self.size = frames, size

    def view(self, videos: Tensor) -> Tensor:
        return resize(spaced_frames(videos, self.frames, "ResNet"), *viewed_size(videos, self.size))

    def forward(self, videos: Tensor) -> list[Tensor]:
        images = normalize(self.view(videos)).transpose(1, 2).flatten(0, 1)
        maps = self.tap(self.network.encoder.stages, lambda: self.network(pixel_values=images))
        return [self.reduce(m.permute(0, 2, 3, 1).unflatten(0, (len(videos), -1))) for m in maps]
