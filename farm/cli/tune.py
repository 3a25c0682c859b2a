"""`farm tune`"""

from typing import Any

import typer

import farm
from farm.cli.options import RUNNING, FilesArgument, Format, FormatOption, with_settings
from farm.cli.progress import progress_display
from farm.cli.terminal import print_records

_OWN_HELP = {
    "backend": "Search what this builds. The kernel to beat is eager's if it is listed, else the first's."
    " Repeatable.  [default: eager]",
    "implementation": "Search only this implementation; all by default.",
    "knob": "Hold a knob at one value while the others are searched. Repeatable.",
    "repeats": "A winner must beat the default in this many fresh processes.  [default: 2]",
    "timeout": "Limit on checking or timing one candidate.  [default: 120]",
    "retry_failures": "With --resume, also try the failed candidates again.",
}
_UNUSED = ("each_kind", "tuning_db")


@with_settings("budget", "trials", *(name for name in RUNNING if name not in _UNUSED), **_OWN_HELP)
def tune(
    files: FilesArgument, form: FormatOption = Format.TABLE, *, config: str | None, flags: dict[str, Any]
) -> None:
    """Search for each case's fastest kernel, and confirm what it gains."""
    with progress_display() as on_progress:
        tuning = farm.autotune(files, config=config, on_progress=on_progress, **flags)

    from farm.cli.tuning_report import print_tuning_report
    from farm.store.reading import find_run

    if form is not Format.TABLE:
        print_records(list(tuning.cases[0]), tuning.cases, form)
    print_tuning_report(find_run(tuning.location), err=form is not Format.TABLE)
    raise typer.Exit(0 if tuning.ok else 1)
