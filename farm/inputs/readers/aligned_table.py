"""Reads the table that `farm parse` prints, whose last two columns are the count and the command."""

import re

from farm.inputs.commands.prefixes import read_count
from farm.inputs.readers._base import Hit, Reader

_ROW = re.compile(r"[0-9a-f]{16}  .*? (\d+)  (\S.*)")


class _Rows(Reader):
    """This reader takes the count and the command from a row that starts with a key."""

    start = r"[0-9a-f]{16}  "

    def read(self, text: str) -> list[Hit]:
        row = _ROW.match(text)
        commands = self.finder.find(row[2])[1] if row else ()
        return [Hit(commands, read_count(row[1]))] if row and commands else []


READER = _Rows
