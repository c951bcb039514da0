"""Play a model live, on a page in the browser."""

from trainer.config.cli import command, options
from trainer.config.commands import Serve


@command("serve")
def main(overrides: list[str]) -> None:
    settings, rest = options("serve", Serve, overrides)

    from trainer.serve.server import serve

    serve(settings, rest)


if __name__ == "__main__":
    main()
