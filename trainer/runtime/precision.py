"""What the precision settings mean."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from trainer.config.keys import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp64": torch.float64}


def master_dtype(precision: Precision) -> torch.dtype:
    """Of weights and results. bf16 would swallow a step of 2.5e-6."""
    return torch.promote_types(DTYPES[precision], torch.float32)


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    """Enter it for one call at a time: across calls, its cast cache can lose gradients."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
