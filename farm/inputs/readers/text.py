"""Commands anywhere in a line of a list, a script or a log."""

from farm.inputs.commands.prefixes import is_logged, leading_count
from farm.inputs.readers._base import Hit, Reader


class _Text(Reader):
    is_last = True

    def read(self, text: str) -> list[Hit]:
        prefix, commands = self.finder.find(text)
        if not commands:
            return []
        return [Hit(commands, leading_count(prefix), is_logged(prefix), self.is_csv or prefix.endswith(","))]


READER = _Text
