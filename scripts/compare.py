"""Rank runs by a held-out score, with the settings that differ. Writes a page, CSV files and a plot."""

from trainer.config.cli import command, only_options
from trainer.config.commands import Compare


@command("compare")
def main(overrides: list[str]) -> None:
    settings = only_options("compare", Compare, overrides)

    from trainer.studies.compare import compare

    compare(settings)


if __name__ == "__main__":
    main()
