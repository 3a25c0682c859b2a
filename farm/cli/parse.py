"""This module declares `farm parse`."""

from typing import Any

import typer

import farm
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.core.formatting import counted
from farm.core.settings import PARSING
from registry.guesses import guessed_remark

_COLUMNS = ("key", "op", "direction", "dtype", "output_shape", "count", "command", "file", "line", "guessed")


@with_settings(*PARSING)
def parse(files: FilesArgument, form: FormatOption = Format.TABLE, **flags: Any) -> None:
    """List the distinct cases without running them."""
    workload = farm.parse(files, **flags)
    rows = (
        (
            case.key,
            signature.op,
            signature.direction,
            signature.dtype,
            signature.output_shape,
            case.count,
            case.command,
            case.file,
            case.line,
            case.guessed,
        )
        for case in workload.cases
        for signature in [case.signature]
    )
    if form is not Format.TABLE:
        print_records(_COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in rows), form)
    elif workload.cases:
        readable = (
            (*row[:4], "x".join(map(str, row[4])) or "scalar", row[5], row[6] + guessed_remark(row[9]))
            for row in rows
        )
        print_table(_COLUMNS[:7], readable, right=["count"])
    commands, skipped, rejected = (
        sum(getattr(file, name) for file in workload.inputs) for name in ("commands", "skipped", "rejected")
    )
    say(
        f"{counted(len(workload.cases), 'case')} from {counted(commands, 'command')}; "
        f"{counted(rejected, 'line')} rejected, {counted(skipped, 'unrelated line')} skipped",
        err=True,
    )
    raise typer.Exit(1 if rejected else 0 if workload.cases else 2)
