"""Will this run work? Opens every file, lists all problems, tries one microbatch, and gives the hours."""

from trainer.config.cli import command, options
from trainer.config.commands import Check


@command("check")
def main(overrides: list[str]) -> None:
    settings, rest = options("check", Check, overrides)

    from trainer.planning.check import check

    check(settings, rest)


if __name__ == "__main__":
    main()
