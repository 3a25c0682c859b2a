"""Decides what to do with a line that has no valid command.

A broken command, or one for another tool, is reported. Unrelated text is skipped.
"""

import functools
import re

from registry.catalog import commands
from registry.dialects.names import is_unsupported, unknown_command
from registry.errors import suggestion

_FLAG = r"(?:--?[A-Za-z][\w-]*+|-[_!@#$^%~&])"
_ANY_FLAG = re.compile(r"""-(?<![^\s,;'"]-)-?[A-Za-z_]""")
# This matches a flag with a numeric value, such as `--pad 1` or `-k=3x3`.
_NUMERIC_PAIR = re.compile(rf"(?<!\S){_FLAG}[ =]-?\d[\dx.]*+(?!\S)")
# This matches a one-letter flag with a whole number, such as `-n 8`.
_SHORT_PAIR = re.compile(r"(?<!\S)-[A-Za-z] \d+(?!\S)")
# This matches a line of flags and values only, perhaps after a count.
_FLAGS_ALONE = re.compile(rf"(?:[\d.]+ )?(?>(?:{_FLAG} [^\s-]\S*+ ?)+)(?:{_FLAG})?")
_FIRST_FLAG = re.compile(rf"(?<!\S){_FLAG}(?![^\s=])")
# This matches an op's name followed by lists of shapes, as in `aten::mm "[[2, 3], [3, 4]]"`.
_LITERALS = re.compile(r"(?<![\w:])(\w++::?[\w.]++)\s++[\"']?[\[(]{2}\d[^'\"]*+['\"]")
# This table turns the separators and quotes of table cells into spaces.
_CELL_MARKS = str.maketrans(",;|`\"'", "      ")
# These tools use flags like MIOpenDriver's. Each pattern matches something that only that tool writes.
_LOOK_ALIKES = {
    "Fusilli": re.compile(
        r"(?:^|\] )--device \d|fusilli\S* |(?<!\S)(?:--(?:bf|fp)16|(?:matmul|sdpa) -[A-Z])\b", re.IGNORECASE
    ),
    "rocMLIR": re.compile(r"rocmlir\S* | -[fIO] (?=\S*01)[GNCKgnck012]{4,6}\b| -(?:transA|out_datatype) "),
    "Fusilli or rocMLIR": re.compile(r"(?<!\S)-t (?:b?f|i)\d+\b"),
}
# Launchers such as `srun -N 1 -n 8 -c 4` have up to this many numeric short flags; commands have more.
_LAUNCHER_FLAGS = 3
_MAX_EXAMINED = 2_000


def diagnose_foreign_command(text: str) -> str | None:
    """Returns an error message if the text is a command of a tool whose flags only resemble MIOpenDriver's."""
    for tool, signs in _LOOK_ALIKES.items():
        if signs.search(text[:_MAX_EXAMINED]):
            return (
                f"this looks like a {tool} command, whose flags mean other things; "
                "rewrite it for MIOpenDriver"
            )
    return None


def diagnose_line(text: str) -> str | None:
    """Returns an error message if a line in which no command was found seems to be meant as one."""
    text = text[:_MAX_EXAMINED]
    if ("[[" in text or "((" in text) and (literals := _LITERALS.search(text)):
        return unknown_command(literals[1])
    if not _ANY_FLAG.search(text):
        return None
    words = " ".join(text.rstrip("]),").translate(_CELL_MARKS).split())
    flag = _FIRST_FLAG.search(words)
    if not flag or not (_NUMERIC_PAIR.search(words) or _FLAGS_ALONE.fullmatch(words)):
        return None
    # The word before the first flag is where a command's name would be.
    before = words[: flag.start()].split()
    name = before[-1].rpartition("/")[2] if before else ""
    many_flags = len(_SHORT_PAIR.findall(words)) > _LAUNCHER_FLAGS
    if len(_NUMERIC_PAIR.findall(words)) > 1 and (cause := diagnose_foreign_command(words)):
        return cause
    if _FLAGS_ALONE.fullmatch(words) or (many_flags and not name[:1].isalpha()):
        return (
            "flags with no command name; put a name such as conv first, "
            "or end the line above with \\ if this continues it"
        )
    if name in commands():
        return f"cannot tell where the {name} command starts and ends; give it a line or a cell of its own"
    if before and before[0] in commands():
        return f"expected a flag after {before[0]} but found {before[1][:40]!r}"
    if many_flags or (_FLAGS_ALONE.fullmatch(words, flag.start()) and resembles_command(name)):
        return unknown_command(name)
    return None


def resembles_command(word: str) -> bool:
    """Says whether a word is a driver command that farm does not support, or a misspelling of a known one."""
    return is_unsupported(word) or _is_near(word[:40], len(commands()))


@functools.lru_cache(maxsize=1024)
def _is_near(word: str, _catalog_size: int) -> bool:
    """Says whether a word is close to a command's name.

    `_catalog_size` makes the cache miss once a plugin adds commands.
    """
    return bool(suggestion(word, commands(), cutoff=0.74))
