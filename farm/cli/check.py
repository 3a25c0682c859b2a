"""This module declares `farm check`."""

from collections import Counter
from typing import Annotated, Any

import typer

from farm.cli.options import FilesArgument, Format, FormatOption, settings_from, with_settings
from farm.cli.terminal import print_records, say, summary_stream
from farm.core.candidate import knob_words
from farm.core.formatting import counted
from farm.core.settings import CHECKING
from farm.core.status import FAILURES, STATUSES, UNSUPPORTED

_TARGET_HELP = (
    "Compile CUDA or HIP for this GPU, such as sm_90 or gfx942, and list the Triton configs that cannot launch on it. "
    "Repeatable."
)


@with_settings(
    *CHECKING,
    timeout="Limit on checking one case, and on the search of other sizes and layouts.  [default: 120]",
    cache="A folder in which to keep compiled kernels; none by default.",
)
def check(
    files: FilesArgument,
    form: FormatOption = Format.TABLE,
    target: Annotated[list[str] | None, typer.Option(metavar="GPU", help=_TARGET_HELP)] = None,
    **flags: Any,
) -> None:
    """Check every case in this process, and also at other sizes and layouts. Nothing is timed or stored."""
    settings, rows = settings_from(flags), []

    from farm.checking.other_targets import COMPILED
    from farm.commands.check_files import COLUMNS, FileCheck

    def on_row(row: dict[str, Any]) -> None:
        rows.append(row)
        with summary_stream(form):
            _print_row(row)

    checking = FileCheck(files, settings, target or (), on_row)
    checking.run(prints_to_stderr=form is not Format.TABLE)
    if form is not Format.TABLE:
        print_records(COLUMNS, rows, form)
    counts = Counter(row["status"] for row in rows)
    parts = [f"{counts[status]:,} {status}" for status in (COMPILED, *STATUSES) if counts[status]]
    if checking.rejected_lines:
        parts.append(f"{counted(checking.rejected_lines, 'line')} rejected")
    is_well = not checking.rejected_lines and not any(counts[status] for status in FAILURES)
    if set(checking.requested_statuses) == {UNSUPPORTED}:
        parts.append(f"no {'solution' if settings.solutions else 'kernel of the serving engine'} could run")
        is_well = False
    with summary_stream(form):
        say(", ".join(parts) or "no rows", bold=True, fg="green" if is_well else "red")
    raise typer.Exit(0 if is_well else 1)


def _print_row(row: dict[str, Any]) -> None:
    names = (row["backend"] if row["backend"] != "eager" else None, row["implementation"])
    kernel = " ".join(["/".join(filter(None, names)), *knob_words(row["config"])]).strip()
    has_failed, others = row["status"] in FAILURES, (row["checked_cases"] or 1) - 1
    extent = f" (and {others} other sizes and layouts)" if others > 1 and not has_failed else ""
    say(f"{row['status']}  {kernel}  {row['command']}{extent}", fg="red" if has_failed else None)
    for line in (row["message"] or "").splitlines():
        say(f"  {line}")
    if row["command"] != row["listed"]:
        say(f"  The listed case passes: {row['listed']}")
    if row["smallest"]:
        say(f"  The smallest case that also fails: {row['smallest']}")
