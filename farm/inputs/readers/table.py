"""Reads CSV, TSV and markdown tables whose header row names a column of commands."""

import csv
import re
from dataclasses import dataclass

from farm.inputs.commands.prefixes import as_called, is_logged, read_count
from farm.inputs.lines import COMMENT, contains_any
from farm.inputs.readers._base import MAY_BE_CUT, Hit, Reader
from registry.errors import ParseError
from registry.guesses import Guess

_COMMAND_TITLE = re.compile(
    r"(?:\w+[ _])?(?:commands?|cmds?|arguments|args|driver|configs?|kernels?)(?:[ _]?line)?", re.IGNORECASE
)
COUNT_TITLE = re.compile(
    r"(?:(?:call|total|num|n|no\.?|number|#)[ _]?(?:of )?)?"
    r"(?:counts?|calls|occurrences|instances|freq(?:uency)?|repeats)",
    re.IGNORECASE,
)
_NO_COUNT = re.compile(
    r"^[#a-mo-z]?$|\b(id|index|row|line|rank|no|[mun]?s)\b|time|_[mun]s$|flop|batch|size|dispatch",
    re.IGNORECASE,
)
_HINTS = ("command", "cmd", "args", "argument", "driver", "config", "kernel")
_GUESSED = "guessed"
MAX_HEADER = 2_000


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

    def may_count(self, title: str) -> bool:
        """Says whether the numbers under this title may be counts."""
        if self.count_column is None:
            return not _NO_COUNT.search(title)
        # A row of farm's own results has further numbers with such titles.
        return "key" not in self.titles and bool(COUNT_TITLE.fullmatch(title))

    def lacks_count(self, text: str) -> bool:
        """Says whether a row ends before the column of counts."""
        return self.count_column is not None and len(cells_of(text, self.delimiter)) <= self.count_column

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
    if len(header) > MAX_HEADER or not contains_any(header.lower(), _HINTS):
        return None
    for delimiter in "\t|;,":
        if delimiter in header:
            titles = [cell.strip("*`") for cell in cells_of(header, delimiter)]
            if len(titles) > 1 and any(map(_COMMAND_TITLE.fullmatch, titles)):
                counts = (index for index, title in enumerate(titles) if COUNT_TITLE.fullmatch(title))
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
        cells = [(title, cell) for title, cell in zip(self._table.titles, row[0], strict=True) if cell]
        found = [
            self.finder.find(cell)
            for title, cell in cells
            if " " in cell and title != _GUESSED and not COMMENT.match(cell)
        ]
        count = row[1]
        guesses = [Guess(cell) for title, cell in cells if title == _GUESSED]
        guesses += [
            Guess(f"the column {title[:40]!r} is not taken as a count; if it is one, title only it count")
            for title, cell in cells
            if cell.isdigit() and cell != count and self._table.may_count(title)
        ]
        if self.lacks_line_end and self._table.lacks_count(text):
            guesses.append(MAY_BE_CUT)
        return [
            Hit(
                tuple(as_called(command, prefix) for command in commands),
                read_count(count),
                is_logged(prefix),
                warnings=guesses,
            )
            for prefix, commands in found
            if commands
        ]

    def note(self, text: str) -> bool:
        if table := table_under(text, fills_file=self.is_csv):
            self._table = table
        return table is not None


READER = _Rows
