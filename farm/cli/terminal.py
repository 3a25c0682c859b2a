"""Writes data to standard output and diagnostics to standard error, keeping users' text as text."""

import csv
import json
import logging
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import typer

from farm.cli.options import Format

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    text = printable(text)
    typer.echo(typer.style(text, **style) if style else text, err=err)


class Diagnostics(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], *, right: Collection[str] = (), err: bool = False
) -> None:
    """Aligned columns. The last is never wrapped or cut, so that a command in it can be copied."""
    cells = [list(headers), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(len(row[index]) for row in cells) for index in range(len(headers))]
    template = "  ".join(
        f"{{:{'>' if name in right else '<'}{width}}}" for name, width in zip(headers, widths, strict=True)
    )
    say(template.format(*cells[0]).rstrip(), err=err, bold=True)
    if cells[1:]:
        typer.echo("\n".join(template.format(*row).rstrip() for row in cells[1:]), err=err)


def print_records(columns: Sequence[str], records: Iterable[Mapping[str, Any]], form: Format) -> None:
    """JSON Lines or CSV."""
    if form is Format.JSON:
        sys.stdout.writelines(json.dumps(record, default=_timestamp) + "\n" for record in records)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([csv_cell(record[column]) for column in columns] for record in records)


def csv_cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    # A spreadsheet would run such a cell as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _timestamp(value: Any) -> str:
    return value.isoformat()
