"""The steps of a block that torch is slow at on a CPU. Elsewhere, and when compiling, its own are used."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR
MOST_SCORES = 1 << 17  # of one head, that are kept for the backward pass


def rms_norm(tensor: Tensor, weight: Tensor, eps: float | None) -> Tensor:
    return _RMSNorm.apply(tensor, weight, eps) if _is_ours(tensor) else F.rms_norm(tensor, weight.shape, weight, eps)


def gelu(tensor: Tensor) -> Tensor:
    if not _is_ours(tensor):
        return F.gelu(tensor, approximate="tanh")
    # The exact form is the fastest, and is within 0.0005 of the tanh form: less than bf16 rounds off at 1.
    return F.gelu(tensor) if tensor.dtype == torch.bfloat16 else _Gelu.apply(tensor)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On [batch, heads, tokens, width]. In bf16 torch's fused kernel takes five times as long over few tokens."""
    if _is_ours(query) and value.dtype == torch.bfloat16 and query.shape[2] * key.shape[2] <= MOST_SCORES:
        scores = (key * key.shape[-1] ** -0.5) @ query.mT  # a row for each key: softmax is slow along a few
        return scores.softmax(-2).mT @ value
    return F.scaled_dot_product_attention(query, key, value)


def _is_ours(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


class _RMSNorm(torch.autograd.Function):
    """torch fuses this only on a GPU. On a CPU its own makes twice as many passes over the tensor."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = (torch.linalg.vector_norm(tensor, dim=-1, keepdim=True) ** 2 / tensor.shape[-1] + eps).rsqrt()
        normed = tensor * scale
        context.save_for_backward(normed, scale, weight)
        return normed * weight

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (normed, scale, weight), (gradient,) = context.saved_tensors, gradients
        products = gradient * normed
        along = (products @ weight)[..., None] / len(weight)
        return (gradient * weight).addcmul_(normed, along, value=-1).mul_(scale), products.flatten(0, -2).sum(0), None


class _Gelu(torch.autograd.Function):
    """The tanh form, written with a sigmoid, which takes a quarter of the time."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        inner = torch.addcmul(tensor.new_tensor(LINEAR), tensor, tensor, value=CUBIC).mul_(tensor)
        gate = inner.sigmoid()
        if context.needs_input_grad[0]:
            slope = inner.sub_(tensor, alpha=2 * LINEAR / 3).mul_(gate)
            slope.addcmul_(slope, gate, value=-1)
            context.save_for_backward(torch.add(gate, slope, alpha=3, out=slope))
        return gate.mul_(tensor)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return gradients[0] * context.saved_tensors[0]
