"""What the precision settings mean."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from losses.kernels import fp32_products
from trainer.config.keys import EncoderPrecision

DTYPES = {"tf32": torch.float32, "fp32": torch.float32, "bf16": torch.bfloat16, "fp64": torch.float64}


def master_dtype(precision: EncoderPrecision) -> torch.dtype:
    """Of weights and results. bf16 would swallow a step of 2.5e-6."""
    return torch.promote_types(DTYPES[precision], torch.float32)


def autocast(device: torch.device, precision: EncoderPrecision) -> AbstractContextManager[Any]:
    """Enter it for one call at a time: across calls, its cast cache can lose gradients."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def products(precision: EncoderPrecision) -> AbstractContextManager[None]:
    """Unlike autocast, this must also hold during the backward pass."""
    return fp32_products("tf32") if precision == "tf32" else nullcontext()
