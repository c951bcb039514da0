"""Prepare the references if need be, train, evaluate and export. The same command again resumes.

accelerate launch train.py [experiment=NAME] [key=value ...]
"""

import os

import hydra
from omegaconf import DictConfig

from trainer.config.checks import check_training
from trainer.config.cli import one_message
from trainer.config.entry import launchable
from trainer.config.load import config_of


@launchable
@hydra.main(config_path="pkg://conf", config_name="train", version_base="1.3")
@one_message()
def main(tree: DictConfig) -> None:
    config = config_of(tree)
    check_training(config, ranks=int(os.environ.get("WORLD_SIZE", "1")))

    from trainer.training.run import train  # after the checks, so that a slip does not wait for torch

    train(config)


if __name__ == "__main__":
    main()
