"""Clocks and memory meters."""

import gc
import itertools
import platform
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.profiler import ProfilerActivity, profile


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return (
        f"{(names or [platform.machine()])[0]}, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    )


def clock(device: torch.device) -> float:
    """The time, once the device has done what it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], Any], device: torch.device) -> float:
    start = clock(device)
    work()
    return clock(device) - start


def median_seconds(
    contestants: Mapping[str, Callable[[], Any]], repeats: int, device: torch.device
) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine hits them all."""
    rounds = [{name: seconds(work, device) for name, work in contestants.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in contestants}


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of one large product, which is about the most that the device can do."""
    side = 8192 if device.type == "cuda" else 768
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / median_seconds({"product": lambda: matrix @ matrix.T}, 15, device)["product"]


def peak_tensor_bytes(work: Callable[[], Any], device: torch.device) -> int:
    """The most that torch's allocator held, above what it held before."""
    gc.collect()  # or earlier garbage, freed during the work, would lower the figure
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return max(work() or 0, torch.cuda.max_memory_allocated()) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        work()
    results: Any = recording.profiler
    changes = sorted((e.start_ns(), e.nbytes()) for e in results.kineto_results.events() if e.name() == "[memory]")
    return int(max(itertools.accumulate(size for _, size in changes)))


def time_and_resident_growth(work: Callable[[], Any]) -> dict[str, float]:
    """The process's resident memory, sampled every 2 ms."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        elapsed = seconds(work, torch.device("cpu"))
    finally:
        done.set()
    return {"seconds": elapsed, "peak_gb": peak / 1e9, "growth_gb": (peak - before) / 1e9}
