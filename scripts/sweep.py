"""Run a trial for each combination of the overrides, as a Slurm array or locally. Again, it runs the unfinished."""

from trainer.config.cli import command, options
from trainer.config.commands import Sweep
from trainer.studies.sweep import launch


@command("sweep")
def main(overrides: list[str]) -> None:
    launch(*options("sweep", Sweep, overrides))


if __name__ == "__main__":
    main()
