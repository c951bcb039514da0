"""The student: built without memory, sharded, then filled a rank's rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from models.hub import RANDOM, seeded
from models.kv_cache import KVCache
from models.lora import add_adapters, initial_adapter, is_adapter, plain_name
from models.protocols import Decoder, Generator
from models.weights.read import Weights, open_weights, plain_layout
from trainer.assembly.components import construct, find_class, latent_size
from trainer.config.checks import schedule_of
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.networks.gradients import names_matching
from trainer.networks.student import Student
from trainer.networks.videos import VideoMaker
from trainer.runtime.launch import shard
from trainer.runtime.precision import DTYPES, autocast, master_dtype
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeding import derive


def open_generator_weights(config: Config, checkpoint: str, key: str | None = None) -> Weights:
    """Under the names, and with the sizes, that the generator's class reads from the file."""
    layout = getattr(find_class("generator", config.generator.target), "layout", plain_layout)
    weights = open_weights(checkpoint, key, layout)
    return replace(weights, architecture=config.generator.architecture | weights.architecture)


def initial_weights(config: Config) -> Weights:
    generator = config.generator
    if generator.checkpoint != RANDOM:
        return open_generator_weights(config, generator.checkpoint, generator.key)
    with seeded(derive(config.seed, "initial weights")):
        module = construct("generator.architecture", generator.target, generator.architecture)
    return Weights(module.state_dict(), generator.architecture, RANDOM)


def fitted_generator(config: Config, weights: Weights) -> nn.Module:
    """Checked against the weights. Its parameters take no memory yet; its buffers are real."""
    with init_empty_weights(include_buffers=False), seeded(0):
        module: nn.Module = construct("generator.architecture", config.generator.target, weights.architecture)
    weights.require_fit(module)
    return module


def materialized(module: nn.Module, weights: Weights, device: torch.device) -> nn.Module:
    """On the device, with its parameters still to be filled. Buffers are the weights', or else the constructor's."""
    built = dict(module.named_buffers())
    for name, buffer in module.to_empty(device=device).named_buffers():
        buffer.copy_(weights.tensors.get(plain_name(name), built[name]))
    return module


def empty_generator(config: Config, weights: Weights) -> nn.Module:
    """Also checked against the video size, and set up as the config asks."""
    module = fitted_generator(config, weights)
    _, rows, columns = latent_size(config)
    _, high, broad = weights.architecture.get("patch_size", (1, 1, 1))
    if rows % high or columns % broad:
        unit = f"{high * config.video.height // rows} and {broad * config.video.width // columns}"
        raise UserError(f"video.height and video.width must be multiples of {unit} for this generator and codec.")
    if tune := getattr(module, "tune", None):
        tune(recompute=config.memory.activation_checkpointing, compiled=config.compile)
    return module.to(master_dtype(config.precision.generator)).eval()


def require_inputs(weights: Weights, *, channels: int | None = None, text_width: int | None = None) -> None:
    for key, what, given in (("in_channels", "codec", channels), ("text_dim", "text_encoder", text_width)):
        if given is not None and (wanted := weights.architecture.get(key, given)) != given:
            raise UserError(
                f"{weights.origin} has {key}={wanted}, but the {what} gives {given}. "
                f"Choose the {what}, or the experiment, that it was trained with."
            )


def choose_trainable(module: nn.Module, config: Config) -> None:
    """With LoRA, the adapters train, and so does whatever `train.parameters` names."""
    lora, patterns = config.lora, config.train.parameters
    if lora.rank is not None:
        with torch.device("meta"):
            add_adapters(module, lora.rank, lora.alpha or lora.rank, lora.targets)
        module.to(master_dtype(config.precision.generator))
    if patterns is not None:
        parameters = {plain_name(name): parameter for name, parameter in module.named_parameters()}
        chosen = names_matching(parameters, patterns)
        for name, parameter in parameters.items():
            parameter.requires_grad_(name in chosen or is_adapter(name))


def initial_tensor(config: Config, weights: Weights, student: Student) -> Callable[[str], Tensor]:
    return partial(_initial_tensor, config.seed, weights, student)


def _initial_tensor(seed: int, weights: Weights, student: Student, name: str) -> Tensor:
    if is_adapter(name):
        return initial_adapter(name, student.all_parameters[name].shape, derive(seed, "adapter", name))
    return weights.tensors[name]


def build_student(config: Config, ranks: Ranks, weights: Weights) -> Student:
    module = empty_generator(config, weights)
    choose_trainable(module, config)
    module = shard(module, ranks, config.fsdp, config.precision.generator == "bf16")
    student = Student(materialized(module, weights, ranks.device), ranks, config.precision.generator, config.fsdp)
    student.fill(initial_tensor(config, weights, student))
    return student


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
