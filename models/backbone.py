"""What a kind of generator declares, so that the trainer needs to know none of them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from models.peers import Peers
from models.schedule import Schedule

Architecture = Mapping[str, Any]  # a backbone's constructor arguments


@dataclass(frozen=True)
class Sizes:
    """Of a backbone's inputs. None takes any."""

    channels: int | None = None
    text_width: int | None = None
    patch: Sequence[int] = (1, 1, 1)  # the latent frames, rows and columns of a token
    heads: int | None = None  # of attention, if ranks can share them. None cannot be split
    width: int | None = None  # of all the heads together


class Backbone(nn.Module):
    """Its `forward` follows `Generator` in protocols.py. Every member has a default that suits a plain module."""

    description = ""  # for messages
    is_causal = True  # or else it denoises a whole video at once
    takes_frame_timesteps = False
    takes_many_chunks = False
    ignores_noise = False  # in one step after a video's first frame, so all the rollouts of one past are equal
    keeps_graphs = False  # a call can still be differentiated after later ones, so a rollout needs no replay
    depth_argument: str | None = None  # counts `units` that all cost alike, so that the planner can trace a few
    adapted_prefix = ""  # of the names of the layers that a LoRA may adapt
    _no_split_modules: Sequence[str] = ()  # the classes of its FSDP units, under the name that accelerate reads

    @classmethod
    def layout(
        cls, tensors: Mapping[str, Tensor], config: Mapping[str, Any], origin: str
    ) -> tuple[Mapping[str, Tensor], dict[str, Any]]:
        """From a file's tensors and the config beside them, to its state dict and the architecture that they imply."""
        return tensors, {}

    @classmethod
    def sizes(cls, architecture: Architecture) -> Sizes:
        return Sizes()

    @classmethod
    def schedule(cls, architecture: Architecture, asked: Schedule, latent_size: Sequence[int]) -> Schedule:
        """How it samples latents of these frames, rows and columns. A ValueError says why it cannot."""
        if asked.start != 1:
            raise ValueError("sampler.start must be 1 for a model that starts from pure noise")
        return asked

    @classmethod
    def control_layer(cls, tensors: Mapping[str, Tensor], controls: int) -> dict[str, Tensor]:
        """New weights through which one that has these takes that many numbers a latent frame."""
        raise NotImplementedError(f"{cls.__name__} needs a `control_layer` to add controls to weights without any.")

    @classmethod
    def exported_config(cls, architecture: Architecture) -> dict[str, Any]:
        """The config.json beside its exported weights."""
        return {"_class_name": cls.__name__, **architecture}

    @classmethod
    def exported_name(cls, name: str) -> str:
        return name

    @classmethod
    def lora_name(cls, name: str) -> str:
        """Of an adapter's tensor, in a file for diffusers' `load_lora_weights`."""
        return f"transformer.{cls.exported_name(name)}"

    @classmethod
    def single_file_formats(cls, architecture: Architecture) -> Sequence[str]:
        """The formats of other programs that can hold it."""
        return ()

    def units(self) -> list[nn.Module]:
        return [module for module in self.modules() if type(module).__name__ in self._no_split_modules]

    def split(self, peers: Peers) -> AbstractContextManager[None]:
        """Within it, backward passes included, all the peers make the same calls and each does a part of them."""
        raise NotImplementedError

    def tune(self, *, recompute: bool, compiled: bool) -> None:
        """Choose activation checkpointing and compilation, without changing any name."""


def as_backbone(cls: type) -> type[Backbone]:
    """A plain module's class gets the defaults."""
    if issubclass(cls, Backbone):
        return cls
    return type(cls.__name__, (cls, Backbone), {"__module__": cls.__module__})
