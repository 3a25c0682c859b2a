"""This module declares `farm bisect`."""

from typing import Annotated, Any

import typer

import farm
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import print_dataclasses, print_table, progress_display, say, summary_stream
from farm.core.formatting import counted, short_command
from farm.core.settings import RUNNING
from farm.core.verdicts import AGAINST, UNDECIDED, Culprit
from farm.report import verdict_text as wording

_RUNNING = [name for name in RUNNING if name not in ("repeats", "precision", "each_kind")]


@with_settings("repo", "build", "max_pairs", "min_effect", *_RUNNING)
def bisect(
    files: FilesArgument,
    good: Annotated[str, typer.Option(metavar="REV", help="A revision that was fast and right.")],
    bad: Annotated[str, typer.Option(metavar="REV", help="A later one that is not.")],
    form: FormatOption = Format.TABLE,
    **flags: Any,
) -> None:
    """Find the commit that made each case slower or wrong. --min-effect is 0.02 here."""
    with progress_display() as on_progress:
        bisection = farm.bisect(files, good=good, bad=bad, on_progress=on_progress, **flags)
    cases = bisection.cases
    worse = [case for case in cases if case.verdict in AGAINST and case.first_bad]
    if form is not Format.TABLE:
        print_dataclasses(Culprit, cases, form)
    elif worse:
        print_table(
            ("verdict", "ratio", "step", "first bad commit", "implementation", "command"),
            map(_format_row, worse),
            right=("ratio", "step"),
        )
        say()
    with summary_stream(form):
        if undecided := sum(case.verdict == UNDECIDED for case in cases):
            say(f"The ends could not be told apart for {counted(undecided, 'case')}; raise --max-pairs.")
        for objection in bisection.objections:
            say(f"Inconclusive: {objection}", fg="yellow")
        if names := sorted({case.implementation for case in cases if case.implementation}):
            say(f"Followed {', '.join(names)}.")
        named = sum(bool(case.commit) for case in worse)
        found = f"{counted(len(worse), 'case')} of {len(cases):,} got worse, and {named:,} have a commit."
        say(
            found if worse else "No case is shown to be worse at the bad end, so no commit is named.",
            bold=True,
        )
    raise typer.Exit(0 if bisection.ok else 1)


def _format_row(case: Culprit) -> tuple[str, ...]:
    span = f"one of {(case.last_good or '')[:12]}..{(case.first_bad or '')[:12]}"
    where = f"{case.commit[:12]} {(case.subject or '')[:50]}" if case.commit else span
    command = short_command(case.command) + (f" # {case.note}" if case.note else "")
    return (
        case.verdict,
        wording.ratio(case.ratio),
        wording.ratio(case.step),
        where,
        case.implementation or "-",
        command,
    )
