"""Frozen networks that live on the host, and visit the device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from models.protocols import Frozen

_visiting: set[int] = set()


@contextmanager
def on_device(network: Frozen, device: torch.device, offload: bool) -> Iterator[None]:
    """An offloaded network is on the device for the block, and for all blocks within it; any other lives there.

    Its weights cannot change, so the host keeps its copy and nothing is copied back.
    """
    if not offload or id(network) in _visiting:
        yield
        return
    homes = _host_tensors(network, pin=device.type == "cuda") if isinstance(network, nn.Module) else []
    _visiting.add(id(network))
    try:
        network.to(device)
        yield
    finally:
        _visiting.discard(id(network))
        for module, name, tensor in homes:
            _put(module, name, tensor)
        network.to(torch.device("cpu"))  # for whatever a user's class holds outside its modules


def _host_tensors(network: nn.Module, pin: bool) -> list[tuple[nn.Module, str, Tensor]]:
    homes = []
    for module in network.modules():
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            homes.append((module, name, tensor.data.pin_memory() if pin and tensor.is_cpu else tensor.data))
            _put(*homes[-1])
    return homes


def _put(module: nn.Module, name: str, tensor: Tensor) -> None:
    if isinstance(held := getattr(module, name), nn.Parameter):
        held.data = tensor
    else:
        setattr(module, name, tensor)
