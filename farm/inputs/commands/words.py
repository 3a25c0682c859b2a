"""Splits a command into words as a shell would, and finds where the command ends and other text begins."""

import re
import shlex
from typing import NamedTuple

from registry.errors import ParseError

# This matches the start of a flag. MIOpenDriver also has flags that are symbols, such as `-_` and `-!`.
FLAG = re.compile(r"(?<!\S)(?:--?[A-Za-z]|-[_!@#$^%~&](?!\S))")

# This matches a variable of sh, PowerShell or cmd.exe.
_VARIABLE = r"\$\{[^{}]*\}|\$\([^()]*\)|\$(?:env:)?\w+|\$[@*]|%\w+%|%\*"
_TRAILING_VARIABLES = re.compile(rf"(?:{_VARIABLE})+$")
_QUOTED = r"""'[^']*'|"(?>(?:[^"\\]|\\.)*)\""""
# Nearly every line has only a name, flags and simple values. `str.split` is enough for the part that this
# matches.
_ORDINARY = re.compile(
    r"(?:[\w.-]++(?![^ \t])(?>(?: ++--?[A-Za-z_][\w-]*+ ++-?\w[\w.]*+(?![^ \t]))*))?", re.ASCII
)
# This matches the next piece of a line, and the name of the group says what it is. A `remark` starts what people
# write after a command: an arrow, a bracket, markup, or a figure such as `1.5 ms`.
_PIECE = re.compile(
    rf"""(?P<gap>\s*+)(?:
      (?P<comment>\#|//|$)
    | (?P<remark>(?:[-=]+>|<[-=]+|--?|[:=~@])(?!\S)|\(|\[|\*\*|</\w+>|<br\b
        | \d[\d.]*\s?(?:[mun\u00b5\u03bc]?s|[GT]FLOPS?(?:/s)?)(?!\w))
    | (?P<redirection>(?:\d|&)?(?:>>?|<)(?:&\d|\s*[^\s;|&<>`"]++(?!>)))
    | (?P<separator>[;|&`)])
    | (?P<quoted>(?:[\w-]+=)?(?:{_QUOTED})(?>(?:{_QUOTED}|\\.|[^\s;|&<>`,'"()\\])*))
    | (?P<word>\\?-\\?[_!@\#$^%~&](?!\S)|(?>(?:{_VARIABLE}|[^\s;|&<>`'"(),*]|,(?=[^\s"',]))+))
    | (?P<other>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
# This matches the change of a time, as in `-1.50 (-12.5%)`. It does not match a plain whole number, which may be
# a value whose flag is missing.
_CHANGE = re.compile(r"[+-]\d+(?:\.\d+(?:%|[mun]?s)?|%|[mun]?s)")
# This matches a sweep that may contain spaces, as in `{1, 2, 4}`.
_SPACED_SWEEP = re.compile(r"\{ *+[\w.+-]++(?>(?: *+(?:,|\.\.) *+[\w.+-]++)*) *+\}")
_BRACKET = re.compile(r"[][()]")


class Split(NamedTuple):
    """A Split holds the words of one command, and the text that follows it."""

    words: list[str]
    rest: str
    """This is the text after the command, without a comment. It may hold another command."""
    ended_by_shell: bool
    """This is true if a shell would end the command here, and false if prose or a table cell seemed to start."""


def split_command(text: str, *, literals: bool = False) -> Split:
    """Splits the command that `text` starts with. With `literals`, `[1, 2]` is one word even without quotes."""
    if "{" in text:
        text = _SPACED_SWEEP.sub(lambda sweep: "".join(sweep[0].split()), text)
    ordinary = _ORDINARY.match(text)
    assert ordinary  # The pattern also matches an empty text.
    words, position, cell_per_word = ordinary[0].split(), ordinary.end(), False
    while position < len(text):
        piece = _PIECE.match(text, position)
        assert piece and piece.lastgroup  # The group `other` matches any character.
        kind, start, position = piece.lastgroup, piece.end("gap"), piece.end()
        found = piece[kind]
        if kind == "comment":
            return Split(words, "", True)
        if literals and found in ("(", "[") and text[start + 1 : start + 2] in "[]()'\" ":
            position = _end_of_literal(text, start)
            words.append(text[start:position])
            continue
        awaits_value = bool(words) and FLAG.match(words[-1]) is not None
        if len(words) > 1 and not awaits_value and _CHANGE.fullmatch(found):
            return Split(words, text[start:], False)
        # A tab normally starts the next cell. But a tab straight after the name means that each word has its own
        # cell.
        if "\t" in piece["gap"]:
            cell_per_word = cell_per_word or len(words) == 1
            if not (cell_per_word or awaits_value or FLAG.match(found)):
                return Split(words, text[start:], False)
        if kind == "quoted":
            words += shlex.split(found)
        elif kind == "word":
            words.append(found.replace("\\", "") if found.startswith(("\\-", "-\\")) else found)
        elif kind == "separator":
            return Split(words, text[position:], True)
        elif kind == "other" and found in "'\"" and piece["gap"] and text[position:].strip(" ,)]}"):
            raise ParseError(f"a {found} quote is never closed; is the line cut short?")
        elif kind != "redirection":
            return Split(words, text[start:], False)
    return Split(words, "", True)


def _end_of_literal(text: str, start: int) -> int:
    """Returns the index after the bracket that closes the one at `start`."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[(" else -1
        if depth == 0:
            return bracket.end()
    raise ParseError("a bracket is never closed; is the line cut short?")


def drop_variables(words: list[str]) -> tuple[list[str], list[str]]:
    """Removes the shell variables that stand for more flags.

    It returns the remaining words and those variables.

    A variable that stands for a value stays. The op then rejects it, unless it ignores that flag's value.
    """
    kept: list[str] = []
    dropped: list[str] = []
    for index, word in enumerate(words):
        variables = _TRAILING_VARIABLES.search(word) if len(word) < 200 else None
        if variables and variables.start() == 0 and kept and not _awaits_value(kept[-1]):
            dropped.append(word)
        elif variables and variables.start() > 0 and 0 < index == len(words) - 1:
            kept.append(word[: variables.start()])
            dropped.append(variables[0])
        else:
            kept.append(word)
    return kept, dropped


def _awaits_value(word: str) -> bool:
    return FLAG.match(word) is not None and "=" not in word
