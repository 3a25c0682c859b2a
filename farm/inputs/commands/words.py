"""Splits a command into words as a shell would, and finds where it gives way to other text."""

import re
import shlex
from typing import NamedTuple

from registry.errors import ParseError

FLAG = re.compile(r"(?<!\S)(?:--?[A-Za-z]|-[_!@#$^%~&](?!\S))")

_VARIABLE = r"\$\{[^{}]*\}|\$\([^()]*\)|\$(?:env:)?\w+|\$[@*]|%\w+%|%\*"
_TRAILING_VARIABLES = re.compile(rf"(?:{_VARIABLE})+$")
_QUOTED = r"""'[^']*'|"(?>(?:[^"\\]|\\.)*)\""""
# A name, flags and simple values, which is all of nearly every line: `str.split` is enough for those.
_ORDINARY = re.compile(
    r"(?:[\w.-]++(?![^ \t])(?>(?: ++--?[A-Za-z_][\w-]*+ ++-?\w[\w.]*+(?![^ \t]))*))?", re.ASCII
)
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
# How a time has changed, as in `-1.50 (-12.5%)`. A whole number may be a value whose flag is missing.
_CHANGE = re.compile(r"[+-]\d+(?:\.\d+(?:%|[mun]?s)?|%|[mun]?s)")
_SPACED_SWEEP = re.compile(r"\{ *+[\w.+-]++(?>(?: *+(?:,|\.\.) *+[\w.+-]++)*) *+\}")
_BRACKET = re.compile(r"[][()]")


class Split(NamedTuple):
    words: list[str]
    rest: str
    """What follows the command, short of a comment. It may hold another command."""
    by_shell: bool
    """The command ended where a shell would end it, rather than where prose or a cell seemed to start."""


def split_command(text: str, *, literals: bool = False) -> Split:
    """Reads the command that `text` starts with. With `literals`, `[1, 2]` is one word, quoted or not."""
    if "{" in text:
        text = _SPACED_SWEEP.sub(lambda sweep: "".join(sweep[0].split()), text)
    ordinary = _ORDINARY.match(text)
    assert ordinary  # it may be empty
    words, position, cell_per_word = ordinary[0].split(), ordinary.end(), False
    while position < len(text):
        piece = _PIECE.match(text, position)
        assert piece and piece.lastgroup  # some alternative matches anything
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
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[(" else -1
        if depth == 0:
            return bracket.end()
    raise ParseError("a bracket is never closed; is the line cut short?")


def drop_variables(words: list[str]) -> tuple[list[str], list[str]]:
    """The words without shell variables that stand for more flags, and those variables.

    A variable that stands for a value stays, for the op to refuse unless the flag only steers.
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
