"""`farm compare`"""

from dataclasses import fields
from typing import Annotated, Any

import typer

import farm
from farm.cli.options import Format, FormatOption, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.regress import wording
from farm.regress.verdicts import SAME, VERDICTS, CaseVerdict, Comparison
from farm.wording import duration, short_command

_MOST_AGAINST, _MOST_OTHERS = 50, 10
_NUMBERS = ("ratio", "base", "new", "processes")

AllOption = Annotated[bool, typer.Option("--all", help="List every case in the table.")]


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
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Give each case a verdict: slower, faster, the same, or undecided."""
    comparison = farm.compare(
        base, new, backend=backend or (), force=force, history=not no_history, config=config, **flags
    )
    print_comparison(comparison, form, everything=everything)
    raise typer.Exit(0 if comparison.ok else 1)


def print_comparison(comparison: Comparison, form: Format, *, everything: bool = False) -> None:
    err = form is not Format.TABLE
    if err:
        columns = [each.name for each in fields(CaseVerdict)]
        records = ({name: getattr(case, name) for name in columns} for case in comparison.cases)
        print_records(columns, records, form)
    else:
        say(f"{comparison.new} against {comparison.base}\n", bold=True)
        _print_cases(comparison, everything)
    if comparison.changes:
        rows = [(change.name, change.base, change.new) for change in comparison.changes]
        print_table(("changed", "base", "new"), rows, err=err)
        say(err=err)
    if comparison.settle:
        where = ", measure each side again in its own environment" * (len(comparison.settle) > 1)
        say(f"To settle the undecided cases{where}:", err=err)
        for command in comparison.settle:
            say(f"  {command}", err=err)
        say(err=err)
    for line in filter(None, [*comparison.notes, wording.overall(comparison)]):
        say(line, err=err)
    say(wording.tally(comparison), err=err, bold=True, fg="green" if comparison.ok else "red")


def _print_cases(comparison: Comparison, everything: bool) -> None:
    listed: list[CaseVerdict] = []
    unlisted = []
    for verdict in VERDICTS:
        cases = [case for case in comparison.cases if case.verdict == verdict]
        if not everything:
            cases = [case for case in cases if verdict != SAME or case.note]
            most = _MOST_AGAINST if any(case.fails_gate for case in cases) else _MOST_OTHERS
            if len(cases) > most:
                unlisted.append(f"{len(cases) - most:,} more {verdict}")
            cases = cases[:most]
        listed += cases
    if not listed:
        return
    variants = wording.variant_columns(comparison.cases)
    print_table(
        ("verdict", "ratio", "95% interval", "base", "new", "processes", "key", *variants, "command"),
        (
            (
                *(case.verdict, wording.ratio(case.ratio), wording.interval(case)),
                *(duration(case.base_us), duration(case.new_us)),
                f"{case.base_processes} + {case.new_processes}",
                case.key,
                *(getattr(case, name) or "-" for name in variants),
                short_command(case.command)
                + (f" # {text}" if (text := wording.remark(case, comparison)) else ""),
            )
            for case in listed
        ),
        right=_NUMBERS,
    )
    if unlisted:
        say(f"... and {', '.join(unlisted)}; --all lists every case")
    say()
