"""Train several methods from one start at equal cost, and compare them. Run again, it carries on."""

from trainer.config.cli import command, options
from trainer.config.commands import Study


@command("study")
def main(overrides: list[str]) -> None:
    settings, rest = options("study", Study, overrides)

    from trainer.studies.study import run_study

    run_study(settings, rest)


if __name__ == "__main__":
    main()
