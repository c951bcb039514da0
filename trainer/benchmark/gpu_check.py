"""What anyone with a GPU and no weights can measure, in parts that each have a process and a time limit."""

import logging
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from typing import Any

from trainer.cli.commands import GpuCheck
from trainer.errors import ReportedError, UserError
from trainer.storage.files import read_json, write_json, write_text

log = logging.getLogger(__name__)

FULL = ["batch.population=8", "batch.gradient=4"]
WAN = [*FULL, "experiment=wan_1_3b", "memory.offload=[ema]"]
SMALL = ["experiment=smoke", "video={frames:5,height:16,width:16}", "sampler.chunk_frames=1", "codec=wan_vae"]
SMALL += ["codec={model:random}", "++codec.architecture={base_dim:3}", "batch={population:2,gradient:2}"]
SMALL += ["generator.architecture={in_channels:16,out_channels:16,patch_size:[1,1,1]}"]
TINY = ["codec=tiny", "codec.training_decoder.width=2"]
# The most valuable first: the overrides of scripts.benchmark at full size, and at a small one.
BENCHMARKS = {
    "24gb": (
        [*FULL, "experiment=wan_1_3b_24gb", "gpu_memory_gb=24"],
        [*SMALL, *TINY, "lora.rank=2", "memory.offload=[ema,kept,landmarks,optimizer,frozen]", "gpu_memory_gb=24"],
    ),
    "vae": (WAN, SMALL),
    "tiny": ([*WAN, "codec=tiny"], [*SMALL, *TINY]),
    "fast": (
        [*FULL, "batch.exit_groups=2", "experiment=wan_1_3b_fast", "batch.immediate=true"],
        [*SMALL, *TINY, "batch.population=4", "batch.immediate=true"],
    ),
    "compile": ([*WAN, "codec=tiny", "compile=true"], [*SMALL, *TINY, "compile=true"]),
    "baseline": (
        [*WAN, "batch.population=4", "batch.gradient=2", "batch.exit_groups=2", "baseline=true"],
        [*SMALL, "baseline=true"],
    ),
    "live": (["experiment=wan_1_3b", "suite=live", "frames=200"], [*SMALL, "suite=live", "frames=20"]),
}
PARTS = ("cuda_tests", "two_ranks", *BENCHMARKS)
CUDA_TESTS = Path(str(files("trainer"))).parent / "tests/trainer/update/test_cuda.py"


def gpu_check(options: GpuCheck) -> None:
    out, parts = Path(options.out), options.parts or PARTS
    if unknown := [part for part in parts if part not in PARTS]:
        raise UserError(f"There is no part {unknown[0]}. Choose from: {', '.join(PARTS)}.")
    if options.size == "full":
        _require_gpu()
    out.mkdir(parents=True, exist_ok=True)
    results = {}
    for part in parts:
        record = out / f"{part}-{options.size}.json"
        if not record.exists() or "failure" in read_json(record):
            log.info(
                "Part %s, for at most %g minutes. Its log is %s.", part, options.minutes, record.with_suffix(".log")
            )
            _run(part, options, record)
        results[part] = read_json(record)
        write_text(out / "table.md", table(results))
    log.info("\n%s\nThe table is in %s.", table(results), out / "table.md")
    if any("failure" in result for result in results.values()):
        raise ReportedError("A part failed.")


def _require_gpu() -> None:
    import torch

    from trainer.runtime.machine import require_usable_gpus

    require_usable_gpus()
    if not torch.cuda.is_available():
        raise UserError("There is no GPU here. size=small tries every part on the CPU.")


def _run(part: str, options: GpuCheck, record: Path) -> None:
    command = ["pytest", "-q", str(CUDA_TESTS)]
    if part == "two_ranks":
        command = ["trainer.benchmark.two_ranks", str(record.with_suffix(""))]
    if part in BENCHMARKS:
        overrides = BENCHMARKS[part][options.size == "small"]
        command = ["scripts.benchmark", "repeats=1", "baseline=false", *overrides, f"out={record}"]
    with record.with_suffix(".log").open("w+", encoding="utf-8", errors="replace") as stream:
        try:
            code = subprocess.run(
                [sys.executable, "-u", "-m", *command], stdout=stream, stderr=stream, timeout=60 * options.minutes
            ).returncode
        except subprocess.TimeoutExpired:
            code = None
        stream.seek(0)
        last = (stream.read().strip().splitlines() or ["no output"])[-1]
    if code != 0:
        write_json(record, {"failure": last if code else f"stopped after {options.minutes:g} minutes at: {last}"})
    elif part not in BENCHMARKS:
        write_json(record, {"note": last})


def table(results: dict[str, dict[str, Any]]) -> str:
    """In Markdown, for docs/results.md."""
    rows = [["Part", "Hardware", "B", "Seconds an update", "Peak GB", "Note"], ["---"] * 6]
    for part, result in results.items():
        figures, note = [""] * 4, result.get("note") or f"**failed**: {result.get('failure')}"
        if ours := result.get("ours"):
            peak = max(value for name, value in ours.items() if name.startswith("memory/"))
            figures = [
                f"{result['hardware']}, torch {result['torch']}",
                str(result["population"]),
                f"{ours['seconds']:.3g}",
                f"{peak:.3g}",
            ]
            note = f"{result['speedup']:.2f} times the baseline's speed" if "speedup" in result else ""
        elif "session_fps" in result:
            figures[0], note = result["hardware"], f"{result['session_fps']:.3g} frames a second"
        rows.append([part, *figures, note.replace("|", "/")])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
