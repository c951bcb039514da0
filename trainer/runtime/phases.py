"""Time and peak memory by phase of an update, without making the host wait for the GPU."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from trainer.errors import UserError

# Each phase, and what to change when it runs out of memory.
PHASES = {
    "rollout": "Lower batch.micro, or set fsdp.keep_gathered=false",
    "decode": "Lower batch.micro_decode, or use codec=tiny",
    "encode": "Lower batch.micro_encode",
    "loss": "Add landmarks to memory.offload, or lower batch.reference or batch.population",
    "encode_backward": "Lower batch.micro_encode, or set precision.encoders=bf16",
    "decode_backward": "Lower batch.micro_decode, or use codec=tiny",
    "replay": "Lower batch.micro_replay, or set memory.activation_checkpointing=true",
    "teacher": "Lower batch.micro, or use more ranks",
    "critic": "Lower batch.micro, or set memory.activation_checkpointing=true",
    "optimizer": "Add optimizer and ema to memory.offload",
}


@contextmanager
def out_of_memory_advice(phase: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise UserError(
            f"Out of memory in the {phase} phase. {advice}. `python -m scripts.plan` estimates what fits."
        ) from error


class Phases:
    """Memory is the allocator's peak on a GPU, and the resident size at the phase's end on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self.cuda = device.type == "cuda"
        self._process = psutil.Process()
        self._spans: list[tuple[str, Any, Any]] = []
        self._peaks: dict[str, int] = defaultdict(int)

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        self.reset_peak()
        start = self._now()
        with out_of_memory_advice(phase, PHASES[phase]):
            yield
        self._spans.append((phase, start, self._now()))
        self._peaks[phase] = max(self._peaks[phase], self.peak())

    def reset_peak(self) -> None:
        if self.cuda:
            torch.cuda.reset_peak_memory_stats()

    def peak(self) -> int:
        return torch.cuda.max_memory_allocated() if self.cuda else int(self._process.memory_info().rss)

    def _now(self) -> Any:
        if not self.cuda:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def report(self) -> dict[str, float]:
        """Seconds and gigabytes since the last report."""
        if self.cuda:
            torch.cuda.synchronize()
        report: dict[str, float] = defaultdict(float)
        for phase, start, end in self._spans:
            report[f"time/{phase}"] += start.elapsed_time(end) / 1000 if self.cuda else end - start
        report |= {f"memory/{phase}": peak / 1e9 for phase, peak in self._peaks.items()}
        self._spans.clear()
        self._peaks.clear()
        return dict(report)
