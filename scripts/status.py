"""Print the state and the folder of the run that these overrides of train.py name."""

from pathlib import Path

from trainer.config.cli import command
from trainer.config.load import load_config
from trainer.storage.run_folder import RunFolder


@command("train")
def main(overrides: list[str]) -> None:
    folder = RunFolder(Path(load_config(overrides).run.dir))
    print(folder.state(), folder.path)


if __name__ == "__main__":
    main()
