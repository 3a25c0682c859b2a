"""`farm parse` and `farm capture`, which list cases and run nothing."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import farm
from farm.cli.options import FilesArgument, Format, FormatOption, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.settings import PARSING

_COLUMNS = ("key", "op", "direction", "dtype", "output_shape", "count", "command", "file", "line")


@with_settings(*PARSING)
def parse(files: FilesArgument, form: FormatOption = Format.TABLE, **flags: Any) -> None:
    """List the distinct cases without running them."""
    workload = farm.parse(files, **flags)
    rows = (
        (case.key, s.op, s.direction, s.dtype, s.output_shape, case.count, case.command, case.file, case.line)
        for case in workload.cases
        for s in [case.signature]
    )
    if form is not Format.TABLE:
        print_records(_COLUMNS, (dict(zip(_COLUMNS, row, strict=True)) for row in rows), form)
    elif workload.cases:
        readable = ((*row[:4], "x".join(map(str, row[4])) or "scalar", *row[5:7]) for row in rows)
        print_table(_COLUMNS[:7], readable, right=["count"])
    commands, skipped, rejected = (
        sum(getattr(each, name) for each in workload.inputs) for name in ("commands", "skipped", "rejected")
    )
    say(
        f"{counted(len(workload.cases), 'case')} from {counted(commands, 'command')}; "
        f"{counted(rejected, 'line')} rejected, {counted(skipped, 'unrelated line')} skipped",
        err=True,
    )
    raise typer.Exit(1 if rejected else 0 if workload.cases else 2)


def capture(
    trace: Annotated[
        Path,
        typer.Argument(
            help="A torch.profiler trace (JSON, compressed or not), recorded with record_shapes=True."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the list here, not to standard output.")
    ] = None,
) -> None:
    """Turn a profiler trace into a counted list of commands."""
    from farm.inputs.capture.result import LEAST_COVERAGE
    from farm.inputs.capture.trace import capture_trace

    if output and output.exists() and trace.exists() and output.samefile(trace):
        raise FarmError(f"-o {output} would overwrite the trace; choose another name")
    result = capture_trace(trace)
    print(result.summary(), file=sys.stderr)
    if result.coverage is not None and result.coverage < LEAST_COVERAGE:
        log.warning(
            "the list stands for only %.1f%% of the time: %s",
            100 * result.coverage,
            "".join(result.missing()[:1]),
        )
    if not result.commands:
        raise FarmError(f"{trace} has no op that farm can run")
    if output and str(output) != "-":
        result.write(output)
    else:
        sys.stdout.write(str(result))
