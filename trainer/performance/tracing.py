"""Counting arithmetic and live memory while the real code runs on tensors that have no data."""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from trainer.runtime.phases import Phases

aten = torch.ops.aten
# torch has formulas for the GPU's fused attention; the CPU's does the same work.
FORMULAS = flop_registry | {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    aten.addmm_: flop_registry[aten.addmm],
}


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self.live = 0  # bytes of the tensors made under this mode
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := FORMULAS.get(func._overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        made = [t.untyped_storage() for t in tree_leaves(result) if isinstance(t, Tensor)]
        given = [t.untyped_storage() for t in tree_leaves(args) if isinstance(t, Tensor)] if made else []
        for storage in made:
            if not any(storage is other for other in given):
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result

    def _free(self, size: int) -> None:
        self.live -= size


class TalliedPhases(Phases):
    """Arithmetic and peak bytes by phase."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.flops: dict[str, int] = defaultdict(int)
        self.peaks: dict[str, int] = defaultdict(int)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        self.tally.peak, before = self.tally.live, self.tally.flops
        yield
        self.flops[phase] += self.tally.flops - before
        self.peaks[phase] = max(self.peaks[phase], self.tally.peak)


def make_fake(module: Any) -> None:
    """Swap a meta module's tensors for fake CPU ones, which unlike those take autocast and fused attention."""
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            fake = torch.empty(parameter.shape, dtype=parameter.dtype)
            part._parameters[name] = nn.Parameter(fake, parameter.requires_grad)
        for name, buffer in part.named_buffers(recurse=False):
            part._buffers[name] = torch.empty(buffer.shape, dtype=buffer.dtype)


def size_of(module: Any) -> int:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
