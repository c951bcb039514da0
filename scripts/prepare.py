"""Turn clips into a reference bank. Takes the overrides of train.py, and spreads over the ranks of a launch."""

from trainer.config.checks import schedule_of
from trainer.config.cli import command
from trainer.config.load import load_config


@command("train")
def main(overrides: list[str]) -> None:
    config = load_config(overrides)
    schedule_of(config)

    from trainer.assembly.job import prepare

    prepare(config)


if __name__ == "__main__":
    main()
