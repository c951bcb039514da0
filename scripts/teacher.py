"""Sample reference clips from a bidirectional Wan. The ranks share the prompts, and the same command resumes."""

from trainer.config.cli import command, only_options
from trainer.config.commands import Teacher


@command("teacher")
def main(overrides: list[str]) -> None:
    settings = only_options("teacher", Teacher, overrides)

    from trainer.inference.teacher import sample_teacher

    sample_teacher(settings)


if __name__ == "__main__":
    main()
