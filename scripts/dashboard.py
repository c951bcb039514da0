"""Create a wandb workspace with panels for what the trainer logs."""

from trainer.config.cli import command, options
from trainer.config.commands import Dashboard
from trainer.config.load import load_config


@command("dashboard")
def main(overrides: list[str]) -> None:
    settings, rest = options("dashboard", Dashboard, overrides)

    from trainer.tracking.dashboard import create_dashboard

    create_dashboard(settings, load_config(rest))


if __name__ == "__main__":
    main()
