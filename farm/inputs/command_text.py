"""Tells the commands that a program passes as strings from the names of files."""

import itertools
import os
import re
from collections.abc import Iterable

from registry.catalog import op_for_command

_FLAG = re.compile(r"\s--?[A-Za-z]")
_FILE_ENDING = re.compile(
    r"\.(txt|log|out|list|[ct]sv|jsonl?|ya?ml|toml|sh|py|gz|xz|bz2|zst)$", re.IGNORECASE
)


class CommandText(str):
    """A CommandText holds lines of commands, and stands in the place of a file's name."""


def name_sources(sources: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Returns each file's name, and one `CommandText` for each run of strings that are commands."""
    names: list[str] = []
    for are_commands, group in itertools.groupby(sources, _is_commands):
        texts = [os.fspath(source) for source in group]
        # Each line gets its end, since a last line without one may have been cut off.
        names += (
            [CommandText("".join(text.removesuffix("\n") + "\n" for text in texts))]
            if are_commands
            else texts
        )
    return names


def _is_commands(source: str | os.PathLike[str]) -> bool:
    """In doubt a string is a name, so that a mistyped one is reported as a missing file."""
    if not isinstance(source, str) or not (words := source.split()) or os.path.lexists(source):
        return False
    if "\n" in source.strip():
        return True
    if _FILE_ENDING.search(words[-1]):
        return False
    if _FLAG.search(source):
        return True
    op = op_for_command(words[0])
    # Only a user's problem has no examples. It needs no flags, whereas `conv` alone is more likely a file's name.
    return op is not None and (len(words) > 1 or not op.examples)
