"""Writes data to standard output and diagnostics to standard error. Users' text cannot control the terminal."""

import csv
import io
import itertools
import json
import logging
import re
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

import typer

from farm.cli.options import Format
from farm.core.formatting import clock, counted
from farm.core.masking import mask
from farm.core.progress import Progress, ProgressCallback

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LINE_SECONDS = 5.0
_NARROWEST_LABEL = 28


def printable(text: str) -> str:
    """Returns the text with its escape codes spelled out, so that it cannot control a terminal."""
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    """Prints one line, with its escape codes spelled out. `style` goes to `typer.style`."""
    text = printable(text)
    typer.echo(typer.style(text, **style) if style else text, err=err)


class MaskedStream(io.TextIOWrapper):
    """A MaskedStream stands in for standard output or standard error, and masks the secrets in what is written."""

    def __init__(self, stream: Any) -> None:
        flushes_lines = stream.line_buffering or stream.write_through
        super().__init__(stream.buffer, stream.encoding, "backslashreplace", line_buffering=flushes_lines)
        self._original = stream  # It would close the buffer if it were collected.

    def write(self, text: str) -> int:
        super().write(mask(text) if isinstance(text, str) else text)
        return len(text)


class Diagnostics(logging.Handler):
    """A Diagnostics handler writes farm's log to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    right: Collection[str] = (),
    notes: Sequence[str] = (),
) -> None:
    """Prints aligned columns, with each row's note on a line below it.

    If the last column is titled `case`, it is cut to fit. Any other stays whole, so that it can be copied.
    """
    cells = [list(headers), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(len(row[index]) for row in cells) for index in range(len(headers))]
    if headers[-1] == "case":
        widths[-1] = 0
        room = max(_NARROWEST_LABEL, terminal_width() - sum(widths) - 2 * (len(widths) - 1))
        for row, label in zip(cells[1:], _shorten_labels([row[-1] for row in cells[1:]], room), strict=True):
            row[-1] = label
    template = "  ".join(
        f"{{:{'>' if name in right else '<'}{width or ''}}}"
        for name, width in zip(headers, widths, strict=True)
    )
    say(template.format(*cells[0]).rstrip(), bold=True)
    lines = [template.format(*row).rstrip() for row in cells[1:]]
    for at, note in enumerate(notes):
        lines[at] += f"\n{wrapped(printable(note), '    ')}" if note else ""
    if lines:
        typer.echo("\n".join(lines))


def terminal_width() -> int:
    """Returns the terminal's width, or 100 if there is no terminal."""
    return shutil.get_terminal_size((100, 0)).columns


def wrapped(text: str, indent: str = "") -> str:
    """Returns the text broken into lines that fit the terminal. No word is split."""
    return textwrap.fill(
        text,
        terminal_width(),
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _shorten_labels(labels: Sequence[str], room: int) -> list[str]:
    """Shortens long labels by cutting out their middle, unless that would make two labels alike."""
    tail = room // 4
    cut = {
        label: label if len(label) <= room else f"{label[: room - tail - 2]}..{label[-tail:]}"
        for label in labels
    }
    uses = Counter(cut.values())
    return [cut[label] if uses[cut[label]] == 1 else label for label in labels]


def summary_stream(form: Format) -> redirect_stdout[Any]:
    """Returns a context in which text for people goes to standard error, if standard output carries JSON or CSV."""
    return redirect_stdout(sys.stdout if form is Format.TABLE else sys.stderr)


def print_records(columns: Sequence[str], records: Iterable[Mapping[str, Any]], form: Format) -> None:
    """Prints the records as JSON Lines or CSV."""
    if form is Format.JSON:
        encode, rest = json.JSONEncoder(default=_timestamp, check_circular=False).encode, iter(records)
        while batch := list(itertools.islice(rest, 1000)):
            sys.stdout.write("\n".join(map(encode, batch)) + "\n")
        return
    # The writer quotes a carriage return only if its line terminator has one, so the rows are ended here.
    writer = csv.writer(SimpleNamespace(write=lambda row: sys.stdout.write(row[:-2] + "\n")))
    writer.writerow(columns)
    writer.writerows([csv_cell(record[column]) for column in columns] for record in records)


def csv_cell(value: Any) -> Any:
    """Returns a value as it is written to CSV."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    # A spreadsheet would run such a cell as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _timestamp(value: Any) -> str:
    return value.isoformat()


def print_dataclasses(record_type: Any, records: Iterable[Any], form: Format) -> None:
    """Prints instances of one dataclass as JSON Lines or CSV."""
    columns = [field.name for field in fields(record_type)]
    print_records(columns, ({name: getattr(record, name) for name in columns} for record in records), form)


def describe(progress: Progress) -> str:
    """Returns a run's progress as one line."""
    text = f"{progress.done:,}/{progress.total:,} {progress.unit or 'done'}, {progress.failed:,} failed"
    if progress.done == progress.total and progress.total:
        return text
    if not progress.slots:
        return f"{text}, waiting for a worker"
    left = "" if progress.seconds_left is None else f", {clock(progress.seconds_left)} left"
    return f"{text}, {counted(progress.slots, 'slot')}{left}"


@contextmanager
def progress_display() -> Iterator[ProgressCallback]:
    """Yields a callback that shows a progress bar on a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _PlainLines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = TimeElapsedColumn(), BarColumn(), TextColumn("{task.description}")
    # Drawing takes time from the slots on this machine, so it is done seldom.
    with Bar(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda now: bar.update(
            task, completed=now.done, total=now.total or None, description=describe(now)
        )


class _PlainLines:
    """A _PlainLines prints a line for the first result, one for the last, and one every few seconds between them."""

    def __init__(self) -> None:
        self._printed: Progress | None = None
        self._due = time.monotonic() + _LINE_SECONDS

    def __call__(self, progress: Progress) -> None:
        before = self._printed.done if self._printed else 0
        milestone = progress.done != before and (before == 0 or progress.done == progress.total)
        if milestone or time.monotonic() >= self._due:
            print(describe(progress), file=sys.stderr, flush=True)
            self._printed = progress
            self._due = time.monotonic() + _LINE_SECONDS * (1 if progress.done != before else 6)
