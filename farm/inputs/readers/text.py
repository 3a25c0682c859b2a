"""Reads commands anywhere in a line of a list, a script or a log."""

import re

from farm.inputs.commands.finder import Finder
from farm.inputs.commands.prefixes import as_called, is_logged, leading_count
from farm.inputs.readers._base import Hit, Reader
from registry import Guess

_ASSIGNMENT = re.compile(
    r"""\s*(?:export\s+)?(\w+)=\S*?((?:rocblas|hipblaslt)-bench|MIOpenDriver)["'}]*\s*(?:[;#]|$)"""
)
_VARIABLE = re.compile(r""""?\$(?:\{(\w+)\}|(\w+))"?(?=\s)""")
_LAST_CELL = re.compile(r'[\w"], ?\d+$')
_NO_HEADER = Guess(
    "the number after the command is not taken as its count; if it is one, add the header command,count"
)


class _Text(Reader):
    """This reader is asked after those of the other forms of commands, and searches the whole line for commands."""

    rank = 2

    def __init__(self, path: str, finder: Finder) -> None:
        super().__init__(path, finder)
        self._programs: dict[str, str] = {}

    def read(self, text: str) -> list[Hit]:
        if "$" in text:
            text = _VARIABLE.sub(self._program, text)
        prefix, commands = self.finder.find(text)
        if not commands:
            return []
        if "miopen" in prefix:
            commands = (as_called(commands[0], prefix), *commands[1:])
        in_csv = self.is_csv or prefix.endswith(",")
        doubts = [_NO_HEADER] if in_csv and not prefix[:1].isdigit() and _LAST_CELL.search(text) else []
        return [Hit(commands, leading_count(prefix), is_logged(prefix), in_csv, (), doubts)]

    def note(self, text: str) -> None:
        if "=" in text and (named := _ASSIGNMENT.match(text)):
            self._programs[named[1]] = named[2]

    def _program(self, variable: re.Match[str]) -> str:
        """Returns the program that a shell variable stands for, or else the variable itself.

        If the script does not set the variable, the flags may show which bench client it is.
        """
        name, rest = variable[1] or variable[2], variable.string[variable.end() :]
        by_flags = (
            "rocblas-bench" if "--transposeA" in rest else "hipblaslt-bench" if "--transA" in rest else None
        )
        is_first = not variable.string[: variable.start()].strip() and "-bench" not in rest
        return self._programs.get(name) or (is_first and by_flags) or variable[0]


READER = _Text
