"""From arithmetic and traffic to hours on some GPUs."""

from collections.abc import Mapping

from trainer.config.schema import Config

# TFLOP/s by phase on one NVIDIA H200, in bf16 at 480 x 832. The decoder's are of its layers alone, and the
# others of one full-size update at commit 3fcce95, with random weights and a batch of 8.
H200 = {
    "rollout": 330.0,
    "replay": 330.0,
    "teacher": 330.0,  # not measured: the same blocks as the rollout's
    "critic": 330.0,
    "encode": 145.0,
    "encode_backward": 155.0,
    "decode": 225.0,
    "decode_backward": 180.0,
}
SLOWEST = min(H200.values())  # for the phases without a rate of their own
# The makers' dense bf16 peaks, in TFLOP/s. The other cards' rates are the H200's, scaled by these.
PEAKS = {"H200": 989.0, "H100": 989.0, "A100": 312.0, "RTX 4090": 165.0}
# And the gigabytes a second that each can receive from another: over NVLink, or for the last over PCIe 4.
LINKS = {"H200": 450.0, "H100": 450.0, "A100": 300.0, "RTX 4090": 32.0}
LEAST_PARAMETERS = 5e8  # of a student that fills a GPU enough for these rates to hold
USABLE = 0.9  # of a GPU's memory; the CUDA context and fragmentation take the rest


def as_in_bf16(flops: Mapping[str, float], config: Config) -> dict[str, float]:
    """The rates are of bf16, and a GPU's peak in TF32 is half of that."""
    slower = ("encode", "encode_backward") if config.precision.encoders == "tf32" else ()
    return {phase: count * (2 if phase in slower else 1) for phase, count in flops.items()}


def hours_by_gpu(flops: Mapping[str, float], updates: int, gpus: int) -> dict[str, float]:
    """With no time lost between ranks or to offloading."""
    on_h200 = sum(count / (1e12 * H200.get(phase, SLOWEST)) for phase, count in flops.items()) * updates / gpus / 3600
    return {name: on_h200 * PEAKS["H200"] / peak for name, peak in PEAKS.items()}
