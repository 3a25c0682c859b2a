"""`farm nightly` and `farm accept`"""

from dataclasses import asdict
from typing import Annotated, Any

import typer

import farm
from farm.cli.compare import AllOption, print_comparison
from farm.cli.options import JUDGING, RUNNING, FilesArgument, Format, FormatOption, with_settings
from farm.cli.progress import progress_display
from farm.cli.terminal import print_table, say
from farm.regress import wording
from farm.regress.verdicts import BROKEN
from farm.reproducing import reproducer
from farm.wording import counted, short_command

_MOST_LISTED = 20


@with_settings(*JUDGING, *RUNNING)
def nightly(
    files: FilesArgument,
    form: FormatOption = Format.TABLE,
    everything: AllOption = False,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="DIR", help="Also put junit.xml, summary.md and report.html here."
        ),
    ] = None,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Run, and fail only on a confirmed regression or failure. For cron or CI."""
    with progress_display() as on_progress:
        night = farm.nightly(files, output=output, config=config, on_progress=on_progress, **flags)

    from farm.regress.outputs import REPORT
    from farm.store.reading import find_run

    stored, err = find_run(night.run.location), form is not Format.TABLE
    print_comparison(night.comparison, form, everything=everything)
    red = [case for case in night.comparison.cases if case.fails_gate]
    for case in [case for case in red if case.verdict == BROKEN][:_MOST_LISTED]:
        say(f"{case.file}:{case.line}: {reproducer(asdict(case), stored.manifest)}", err=err)
    if red:
        say(f"If this is intended: {wording.accept_command(stored)}", err=err)
    say(f"Report: {stored.location / REPORT}", err=err)
    raise typer.Exit(0 if night.ok else 1)


@with_settings("results")
def accept(
    night: Annotated[
        str | None,
        typer.Argument(metavar="[NIGHT]", help="The latest night; needed if there are several series."),
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option("--case", metavar="CASE", help="Only this key or command. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every case, whatever its verdict.")] = False,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Take what fails the nightly gate as the new baseline."""
    accepted = farm.accept(night, cases=case or (), everything=everything, config=config, **flags)
    if accepted:
        rows = [
            (each.verdict, wording.ratio(each.ratio), each.key, each.backend, short_command(each.command))
            for each in accepted[:_MOST_LISTED]
        ]
        print_table(("was", "ratio", "key", "backend", "command"), rows, right=("ratio",))
    say(f"Accepted {counted(len(accepted), 'case')}." if accepted else "Nothing fails the gate.", err=True)
