"""Expands `{1,16}`, `{1..8}` and `{64..512..64}` in a command, as a shell would."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from registry.errors import ParseError

MAX_SWEEP = 1_000_000
# The look-ahead keeps the search fast in a long word whose brace never closes.
SWEEP = r"(?<!\$)\{(?=[^{}]*+\})[^{}]*(?:,|\.\.)[^{}]*\}"

_MOST_CHARACTERS = 1_000 * MAX_SWEEP
"""All commands of a sweep may have this many characters together, which limits the time to parse them."""
_MOST_CHARACTERS_HELD = 64 * MAX_SWEEP
"""All spellings of the words may have this many characters together, since they are kept in memory."""
_SWEEP = re.compile(f"({SWEEP})")
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.-?(\d{1,18}))?", re.ASCII)


def expanded(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Returns every combination of the values in braces, with the last braces changing fastest.

    Raises `ParseError` at once if there are too many, or if they are too long.
    """
    pieces = [
        [_choices(text) if at % 2 else (text,) for at, text in enumerate(_SWEEP.split(word))]
        for word in words
    ]
    _check_size(pieces)
    spellings = [
        ["".join(map(str, combination)) for combination in itertools.product(*word)] for word in pieces
    ]
    return itertools.product(*spellings)


def _check_size(pieces: Sequence[Sequence[Sequence[object]]]) -> None:
    """Refuses a sweep that is too large. `pieces` has the choices for each piece of each word."""
    count = 1
    for choices in itertools.chain(*pieces):
        if (count := count * len(choices)) > MAX_SWEEP:
            raise ParseError(f"the braces give at least {count:,} commands, and the limit is {MAX_SWEEP:,}")
    lengths = [sum(map(_longest, word)) for word in pieces]
    held = sum(length * math.prod(map(len, word)) for length, word in zip(lengths, pieces, strict=True))
    if held > _MOST_CHARACTERS_HELD or count * sum(lengths) > _MOST_CHARACTERS:
        raise ParseError(
            f"the braces give {count:,} commands of up to {sum(lengths):,} characters, which is too much text; "
            "shorten the command or split the sweep"
        )


def _longest(choices: Sequence[object]) -> int:
    candidates = (choices[0], choices[-1]) if isinstance(choices, range) else choices
    return max(len(str(choice)) for choice in candidates)


def _choices(braced: str) -> Sequence[object]:
    inside = "".join(braced[1:-1].split())
    if "," in inside:
        return inside.split(",")
    if not (bounds := _RANGE.fullmatch(inside)) or (bounds[3] and not int(bounds[3])):
        raise ParseError(
            f"{braced[:40]} is no range; write {{FIRST..LAST}} or {{FIRST..LAST..STEP}}, in whole numbers"
        )
    first, last, step = int(bounds[1]), int(bounds[2]), int(bounds[3] or 1)
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
