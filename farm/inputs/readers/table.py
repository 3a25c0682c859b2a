"""CSV, TSV and markdown tables whose header row names a column of commands."""

import csv
import re
from dataclasses import dataclass

from farm.inputs.commands.prefixes import is_logged, read_count
from farm.inputs.lines import COMMENT, holds_any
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
    delimiter: str
    titles: tuple[str, ...]
    count_column: int | None
    fills_file: bool
    """The file is a CSV, so a line with too few cells is a short row and not the text after the table."""

    @property
    def width(self) -> int:
        return len(self.titles)

    def row(self, text: str) -> tuple[list[str], str] | None:
        """The cells of a line and the text of its count, or None if it is not a row of this table."""
        if self.delimiter not in text:
            return None
        cells = cells_of(text, self.delimiter)
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if self.fills_file and self.delimiter == "," and len(cells) > self.width and " -" in text:
            raise ParseError(
                f"the row has {len(cells)} cells and the header {self.width}; quote cells that hold commas"
            )
        if self.fills_file or self.delimiter == "\t":  # tabs at the end were stripped as blanks
            cells += [""] * (self.width - len(cells))
        if len(cells) != self.width:
            return None
        return cells, "1" if self.count_column is None else cells[self.count_column] or "1"


def table_under(header: str, *, fills_file: bool) -> Table | None:
    """The table that this line is the header of, if it is one."""
    if len(header) > _MAX_HEADER or not holds_any(header.lower(), _HINTS):
        return None
    for delimiter in "\t|;,":
        if delimiter in header:
            titles = [cell.strip("*`") for cell in cells_of(header, delimiter)]
            if len(titles) > 1 and any(map(_COMMAND_TITLE.fullmatch, titles)):
                counts = (index for index, title in enumerate(titles) if _COUNT_TITLE.fullmatch(title))
                return Table(delimiter, tuple(titles), next(counts, None), fills_file)
    return None


def cells_of(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = text.split(delimiter)
    return [cell.strip() for cell in cells]


class _Rows(Reader):
    rank = 1
    _table: Table | None = None

    @property
    def is_within(self) -> bool:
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
            Hit(each, read_count(row[1]), is_logged(prefix), warnings=doubts)
            for prefix, each in found
            if each
        ]

    def note(self, text: str) -> bool:
        if table := table_under(text, fills_file=self.is_csv):
            self._table = table
        return table is not None


READER = _Rows
