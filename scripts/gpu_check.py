"""Run the CUDA tests and time full-size updates on random weights. Writes the table for docs/results.md."""

from trainer.benchmark.gpu_check import gpu_check
from trainer.cli.arguments import command, only_options
from trainer.cli.commands import GpuCheck
from trainer.tracking.console import to_console


@command(GpuCheck)
def main(overrides: list[str]) -> None:
    with to_console():
        gpu_check(only_options(GpuCheck, overrides))


if __name__ == "__main__":
    main()
