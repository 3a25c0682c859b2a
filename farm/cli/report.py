"""This module declares `farm report`."""

from typing import Annotated, Any

import typer

from farm.cli.options import RunArgument, settings_from, with_settings
from farm.cli.terminal import say
from farm.commands.common import open_run
from farm.commands.report import write_report


@with_settings("results", "min_effect")
def report(
    run: RunArgument,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="FILE.html", help="By default, report.html in the run's folder."
        ),
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="RUN", help="Show what changed since this run.")] = None,
    **flags: Any,
) -> None:
    """Write a run, finished or not, as one HTML page that works offline."""
    from farm.store.location import open_location

    settings = settings_from(flags)
    stored = open_run(run, settings.results)
    destination = stored.location / "report.html" if output is None else open_location(output)
    write_report(
        stored.location.address,
        destination.address,
        base=base,
        min_effect=settings.min_effect,
        results=settings.results,
    )
    say(f"Report: {destination}", err=True)
