"""Reads CSV, TSV and markdown tables whose header row names a column of commands."""

import csv
import re
from dataclasses import dataclass

from farm.inputs.commands.prefixes import is_logged, read_count
from farm.inputs.lines import COMMENT, contains_any
from farm.inputs.readers._base import Hit, Reader
from registry.errors import ParseError

_COMMAND_TITLE = re.compile(
    r"(?:\w+[ _])?(?:commands?|cmds?|arguments|args|driver|configs?|kernels?)(?:[ _]?line)?", re.IGNORECASE
)
_COUNT_TITLE = re.compile(
    r"(?:(?:call|total|num|n|no\.?|number|#)[ _]?(?:of )?)?"
    r"(?:counts?|calls|occurrences|instances|freq(?:uency)?|repeats)",
    re.IGNORECASE,
)
_NO_COUNT = re.compile(
    r"^#?$|\b(id|index|row|line|rank|no|[mun]?s)\b|time|_[mun]s$|flop|batch|size", re.IGNORECASE
)
_HINTS = ("command", "cmd", "args", "argument", "driver", "config", "kernel")
_MAX_HEADER = 2_000


@dataclass(frozen=True, slots=True)
class Table:
    """A Table describes the columns that a header row names."""

    delimiter: str
    titles: tuple[str, ...]
    count_column: int | None
    fills_file: bool
    """This is true in a CSV file, where a line with too few cells is a short row and not text after the table."""

    @property
    def width(self) -> int:
        """Returns the number of columns."""
        return len(self.titles)

    def row(self, text: str) -> tuple[list[str], str] | None:
        """Returns the cells of a line and the text of its count, or None if the line is not a row of this table."""
        if self.delimiter not in text:
            return None
        cells = cells_of(text, self.delimiter)
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if self.fills_file and self.delimiter == "," and len(cells) > self.width and " -" in text:
            raise ParseError(
                f"the row has {len(cells)} cells and the header {self.width}; quote cells that hold commas"
            )
        # Tabs at the end of the line were stripped as blanks, so the empty cells are put back.
        if self.fills_file or self.delimiter == "\t":
            cells += [""] * (self.width - len(cells))
        if len(cells) != self.width:
            return None
        return cells, "1" if self.count_column is None else cells[self.count_column] or "1"


def table_under(header: str, *, fills_file: bool) -> Table | None:
    """Returns the table that this line is the header of, or None if the line is not a header."""
    if len(header) > _MAX_HEADER or not contains_any(header.lower(), _HINTS):
        return None
    for delimiter in "\t|;,":
        if delimiter in header:
            titles = [cell.strip("*`") for cell in cells_of(header, delimiter)]
            if len(titles) > 1 and any(map(_COMMAND_TITLE.fullmatch, titles)):
                counts = (index for index, title in enumerate(titles) if _COUNT_TITLE.fullmatch(title))
                return Table(delimiter, tuple(titles), next(counts, None), fills_file)
    return None


def cells_of(text: str, delimiter: str) -> list[str]:
    """Splits a line into cells. If its quotes are not valid CSV, it splits at every delimiter."""
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = text.split(delimiter)
    return [cell.strip() for cell in cells]


class _Rows(Reader):
    """This reader finds commands in the rows that follow a header, and takes their counts from the count column."""

    rank = 1
    _table: Table | None = None

    @property
    def wants_unmarked_lines(self) -> bool:
        return self._table is not None

    def read(self, text: str) -> list[Hit]:
        if not self._table or not (row := self._table.row(text)):
            return []
        found = [self.finder.find(cell) for cell in row[0] if " " in cell and not COMMENT.match(cell)]
        doubts = [
            f"the column {title[:40]!r} is not taken as a count; if it is one, title it count"
            for title, cell in zip(self._table.titles, row[0], strict=True)
            if self._table.count_column is None and cell.isdigit() and not _NO_COUNT.search(title)
        ]
        return [
            Hit(commands, read_count(row[1]), is_logged(prefix), warnings=doubts)
            for prefix, commands in found
            if commands
        ]

    def note(self, text: str) -> bool:
        if table := table_under(text, fills_file=self.is_csv):
            self._table = table
        return table is not None


READER = _Rows
