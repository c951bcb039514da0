"""Write the report and the exports of a run, be it running, stopped, failed or finished."""

from trainer.config.cli import command, options
from trainer.config.commands import FromSource, Report


@command("report")
def main(overrides: list[str]) -> None:
    settings, rest = options("report", Report, overrides)

    from trainer.inference.exporting import report_source
    from trainer.inference.sources import opened

    with opened(FromSource(source=settings.source, weights=None, key=None), rest, ["generator"]) as source:
        report_source(source)


if __name__ == "__main__":
    main()
