"""From arithmetic to hours on named GPUs."""

from collections.abc import Mapping

# TFLOP/s by phase on one NVIDIA H200, in bf16 at 480 x 832. docs/performance.md says how each was measured.
H200 = {
    "rollout": 330.0,
    "replay": 330.0,
    "encode": 145.0,
    "encode_backward": 155.0,
    "decode": 225.0,
    "decode_backward": 180.0,
}
SLOWEST = min(H200.values())  # for the phases without a rate of their own
# The makers' dense bf16 peaks, in TFLOP/s. The other cards' rates are the H200's, scaled by these.
PEAKS = {"H200": 989.0, "H100": 989.0, "A100": 312.0, "RTX 4090": 165.0}


def hours_by_gpu(flops: Mapping[str, float], updates: int, gpus: int) -> dict[str, float]:
    """Of the updates alone, with no time lost between ranks or to offloading."""
    on_h200 = sum(count / (1e12 * H200.get(phase, SLOWEST)) for phase, count in flops.items()) * updates / gpus / 3600
    return {name: on_h200 * PEAKS["H200"] / peak for name, peak in PEAKS.items()}
