"""Video makers: around the student under training, or around saved weights."""

import torch
from torch import Tensor

from models.kv_cache import KVCache
from models.protocols import Decoder, Generator
from models.weights.read import Weights
from trainer.assembly.components import latent_size
from trainer.assembly.student import empty_generator, materialized, require_inputs
from trainer.config.checks import schedule_of
from trainer.config.schema import Config
from trainer.networks.videos import VideoMaker
from trainer.runtime.precision import DTYPES, autocast, master_dtype


def build_maker(config: Config, generator: Generator, codec: Decoder, device: torch.device) -> VideoMaker:
    shape = (codec.channels, *latent_size(config))
    return VideoMaker(generator, schedule_of(config), shape, device, master_dtype(config.precision.generator))


def load_maker(config: Config, weights: Weights, codec: Decoder, text_width: int, device: torch.device) -> VideoMaker:
    """The whole model on this rank, in the compute precision, so that no rank waits for another."""
    require_inputs(weights, channels=codec.channels, text_width=text_width)
    module, precision = empty_generator(config, weights).requires_grad_(False), config.precision.generator
    for parameter in module.parameters():  # buffers keep their precision, as they do in training
        parameter.data = parameter.data.to(DTYPES[precision])
    for name, parameter in materialized(module, weights, device).named_parameters():
        parameter.copy_(weights.tensors[name])

    def generator(latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False) -> Tensor:
        with autocast(device, precision):
            return module(latents, timestep, cache, write=write)

    return build_maker(config, generator, codec, device)
