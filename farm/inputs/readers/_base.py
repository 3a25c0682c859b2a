"""What a reader of an input format is."""

from collections.abc import Sequence
from typing import NamedTuple

from farm.inputs.commands.finder import Finder, Found


class Hit(NamedTuple):
    commands: tuple[Found, ...]
    calls: int = 1
    is_logged: bool = False
    """MIOpen's logger printed them."""
    in_csv: bool = False
    """Further cells may follow the last flag."""


class Reader:
    """Made anew for each file. A line goes to the first reader that finds something in it."""

    is_last = False

    def __init__(self, path: str, finder: Finder) -> None:
        self.finder, self.is_csv = finder, path.lower().removesuffix(".gz").endswith(".csv")

    def read(self, text: str) -> Sequence[Hit]:
        """Nothing for a line of another format. `ParseError` rejects the line."""
        raise NotImplementedError

    def note(self, text: str) -> None:
        """Sees each line in which no reader found anything, such as a header."""
