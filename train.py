"""Prepare the references if need be, train, evaluate and export. The same command again resumes.

accelerate launch train.py [experiment=NAME] [key=value ...]
"""

import os

from trainer.config.checks import check_training
from trainer.config.cli import command
from trainer.config.load import load_config


@command("train")
def main(overrides: list[str]) -> None:
    config = load_config(overrides)
    check_training(config, ranks=int(os.environ.get("WORLD_SIZE", "1")))

    from trainer.training.run import train  # after the checks, so that a slip does not wait for torch

    train(config)


if __name__ == "__main__":
    main()
