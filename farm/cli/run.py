"""`farm run`"""

from typing import Any

import typer

import farm
from farm.cli.options import RUNNING, FilesArgument, Format, FormatOption, with_settings
from farm.cli.progress import progress_display


@with_settings(*RUNNING)
def run(
    files: FilesArgument, form: FormatOption = Format.TABLE, *, config: str | None, flags: dict[str, Any]
) -> None:
    """Check and time every case, and write the results as Parquet."""
    with progress_display() as on_progress:
        outcome = farm.run(files, config=config, on_progress=on_progress, **flags)

    from farm.cli.show import print_rows
    from farm.cli.summary import print_summary
    from farm.store.reading import find_run

    stored = find_run(outcome.location)
    if form is not Format.TABLE:
        print_rows(stored.rows(), form)
    print_summary(stored, err=form is not Format.TABLE)
    raise typer.Exit(0 if outcome.ok else 1)
