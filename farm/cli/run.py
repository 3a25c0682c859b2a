"""This module declares `farm run`."""

from typing import Any

import typer

import farm
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import progress_display, summary_stream
from farm.commands.common import open_run
from farm.core.settings import RUNNING


@with_settings(*RUNNING)
def run(files: FilesArgument, form: FormatOption = Format.TABLE, **flags: Any) -> None:
    """Check and time every case, and write the results as Parquet."""
    with progress_display() as on_progress:
        outcome = farm.run(files, on_progress=on_progress, **flags)

    from farm.cli.show import print_rows
    from farm.cli.summary import print_summary

    stored = open_run(outcome)
    if form is not Format.TABLE:
        print_rows(stored.rows(), form)
    with summary_stream(form):
        print_summary(stored)
    raise typer.Exit(0 if outcome.ok else 1)
