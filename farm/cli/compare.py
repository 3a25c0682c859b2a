"""Defines `farm compare`, `farm nightly` and `farm accept`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

import farm
from farm.analysis.case_identity import variant_columns
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import print_dataclasses, print_table, progress_display, say, summary_stream
from farm.commands.common import open_run
from farm.core.command_line import reproducer
from farm.core.formatting import counted, duration, short_command
from farm.core.settings import JUDGING, PAIRING, RUNNING
from farm.core.verdicts import BROKEN, SAME, UNDECIDED, VERDICTS, CaseVerdict, Comparison
from farm.report import verdict_text as wording

_MOST_AGAINST, _MOST_OTHERS = 50, 10
_NUMBERS = ("ratio", "base", "new", "processes")

AllOption = Annotated[bool, typer.Option("--all", help="List every case in the table.")]
OutputOption = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="DIR", help="Also put junit.xml, summary.md and report.html here."
    ),
]
_MOST_LISTED = 20


@with_settings("results", "min_effect")
def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A run's folder or URI, or its name.")],
    new: Annotated[
        str | None,
        typer.Argument(metavar="[NEW]", help="Leave it out for two backends of BASE, or a night's verdicts."),
    ] = None,
    form: FormatOption = Format.TABLE,
    everything: AllOption = False,
    backend: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only this backend; with one run, the base and the new. Repeatable."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Compare although the devices or timing settings differ.")
    ] = False,
    no_history: Annotated[
        bool, typer.Option("--no-history", help="Judge two consecutive nights by their own rows alone.")
    ] = False,
    **flags: Any,
) -> None:
    """Give each case a verdict: slower, faster, the same, or undecided."""
    comparison = farm.compare(base, new, backend=backend or (), force=force, history=not no_history, **flags)
    print_comparison(comparison, form, everything=everything)
    raise typer.Exit(0 if comparison.ok else 1)


def print_comparison(comparison: Comparison, form: Format, *, everything: bool = False) -> None:
    """Prints the verdicts and the conclusion. A table lists only the notable cases, unless `everything` is set."""
    with summary_stream(form):
        for doubt in wording.doubts(comparison):
            say(doubt, bold=True, fg="yellow")
    if form is not Format.TABLE:
        print_dataclasses(CaseVerdict, comparison.cases, form)
    else:
        say(f"{comparison.new} against {comparison.base}\n", bold=True)
        _print_cases(comparison, everything)
    with summary_stream(form):
        _print_conclusion(comparison)


def _print_conclusion(comparison: Comparison) -> None:
    if comparison.changes:
        rows = [(change.name, change.base, change.new) for change in comparison.changes]
        print_table(("changed", "base", "new"), rows)
        say()
    if comparison.settle:
        where = ", measure each side again in its own environment" if len(comparison.settle) > 1 else ""
        say(f"To settle the undecided cases{where}:")
        for command in comparison.settle:
            say(f"  {command}")
        say()
    for line in filter(None, [wording.what_ran(comparison), *comparison.notes, wording.overall(comparison)]):
        say(line)
    say(
        wording.tally(comparison) + ("; inconclusive" if comparison.is_inconclusive else ""),
        bold=True,
        fg="green" if comparison.ok else "red",
    )


def _print_cases(comparison: Comparison, everything: bool) -> None:
    listed: list[CaseVerdict] = []
    unlisted = []
    for verdict in VERDICTS:
        cases = [case for case in comparison.cases if case.verdict == verdict]
        if not everything:
            cases = [case for case in cases if verdict != SAME or case.note or case.kernels_changed]
            if verdict in (SAME, UNDECIDED):
                cases.sort(key=lambda case: not case.kernels_changed)
            most = _MOST_AGAINST if any(case.fails_gate for case in cases) else _MOST_OTHERS
            if len(cases) > most:
                unlisted.append(f"{len(cases) - most:,} more {verdict}")
            cases = cases[:most]
        listed += cases
    if not listed:
        return
    variants = wording.verdict_columns(comparison)
    from farm.analysis.labels import labels

    names = labels(map(asdict, listed))
    print_table(
        ("verdict", "ratio", "95% interval", "base", "new", "processes", "key", *variants, "case"),
        (
            (
                *(case.verdict, wording.case_ratio(case), wording.interval(case)),
                *(duration(case.base_us), duration(case.new_us)),
                f"{case.base_processes} + {case.new_processes}",
                case.key,
                *(getattr(case, name) or "-" for name in variants),
                names[case.key],
            )
            for case in listed
        ),
        right=_NUMBERS,
        notes=[wording.remark(case, comparison) for case in listed],
    )
    if unlisted:
        say(f"... and {', '.join(unlisted)}; --all lists every case")
    say()


def print_next_steps(run: farm.Run, comparison: Comparison) -> None:
    """Prints the commands that reproduce, bisect or accept what failed the gate, and where the report is."""
    from farm.cli.summary import warn_of_guesses, warn_of_other_processes
    from farm.commands.ci_files import REPORT

    stored, failing = open_run(run), [case for case in comparison.cases if case.fails_gate]
    warn_of_other_processes(stored)
    warn_of_guesses(stored)
    for case in [case for case in failing if case.verdict == BROKEN][:_MOST_LISTED]:
        name = f" {case.implementation}:" if case.implementation else ""
        say(f"{case.file}:{case.line}:{name} {reproducer(asdict(case), stored.manifest)}")
    if comparison.bisect:
        say(f"To find the commit: {comparison.bisect}")
    if (failing or comparison.objections) and not stored.is_paired:
        say(f"If this is intended: {wording.accept_command(stored.location)}")
    say(f"Report: {stored.location / REPORT}")


@with_settings(*JUDGING, *PAIRING, *RUNNING)
def nightly(
    files: FilesArgument,
    form: FormatOption = Format.TABLE,
    everything: AllOption = False,
    output: OutputOption = None,
    **flags: Any,
) -> None:
    """Run, and fail on a confirmed regression or failure, or on too little evidence. For cron or CI."""
    with progress_display() as on_progress:
        night = farm.nightly(files, output=output, on_progress=on_progress, **flags)
    print_comparison(night.comparison, form, everything=everything)
    with summary_stream(form):
        print_next_steps(night.run, night.comparison)
    raise typer.Exit(0 if night.ok else 1)


@with_settings("results")
def accept(
    night: Annotated[
        str | None,
        typer.Argument(metavar="[NIGHT]", help="The latest night of a series."),
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option("--case", metavar="CASE", help="Only this key or command. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every case, whatever its verdict.")] = False,
    series: Annotated[
        str | None, typer.Option(metavar="NAME", help="The series; give this or NIGHT if there are several.")
    ] = None,
    **flags: Any,
) -> None:
    """Take what fails the nightly gate as the new baseline."""
    accepted = farm.accept(night, cases=case or (), everything=everything, series=series, **flags)
    if accepted:
        variants = variant_columns(map(asdict, accepted))
        rows = [
            (
                verdict.verdict,
                wording.ratio(verdict.ratio),
                verdict.key,
                *(getattr(verdict, name) or "-" for name in variants),
                short_command(verdict.command),
            )
            for verdict in accepted[:_MOST_LISTED]
        ]
        print_table(("was", "ratio", "key", *variants, "command"), rows, right=("ratio",))
    say(f"Accepted {counted(len(accepted), 'case')}." if accepted else "Nothing fails the gate.", err=True)
