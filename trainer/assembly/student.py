"""The student: built without memory, sharded, then filled a rank's rows at a time."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from models.hub import RANDOM, seeded
from models.lora import add_adapters, initial_adapter, is_adapter, plain_name
from models.weights.read import Weights, open_weights
from trainer.assembly.components import construct, latent_size
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.networks.gradients import matching
from trainer.networks.student import Student
from trainer.runtime.launch import shard
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeding import derive


def initial_weights(config: Config) -> Weights:
    generator = config.generator
    if generator.checkpoint != RANDOM:
        return open_weights(generator.checkpoint, generator.key)
    with seeded(derive(config.seed, "initial weights")):
        module = construct("generator.architecture", generator.target, generator.architecture)
    return Weights(module.state_dict(), generator.architecture, RANDOM)


def fitted_generator(config: Config, weights: Weights) -> nn.Module:
    """On the meta device, and checked against the weights."""
    with torch.device("meta"):
        module: nn.Module = construct("generator.architecture", config.generator.target, weights.architecture)
    weights.require_fit(module)
    return module


def empty_generator(config: Config, weights: Weights) -> nn.Module:
    """Also checked against the video size, and set up as the config asks."""
    module = fitted_generator(config, weights)
    _, rows, columns = latent_size(config)
    _, high, broad = weights.architecture.get("patch_size", (1, 2, 2))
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
        chosen = matching(parameters, patterns)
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
    student = Student(module.to_empty(device=ranks.device), ranks, config.precision.generator, config.fsdp)
    student.fill(initial_tensor(config, weights, student))
    return student
