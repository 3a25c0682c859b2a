"""Expands `{1,16}`, `{1..8}` and `{64..512..64}` in a command, as a shell would."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from registry.errors import ParseError

MAX_SWEEP = 1_000_000
SWEEP = r"(?<!\$)\{[^{}]*(?:,|\.\.)[^{}]*\}"

_SWEEP = re.compile(f"({SWEEP})")
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.-?(\d{1,18}))?", re.ASCII)


def expanded(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Returns every combination of the values in braces, with the last braces changing fastest.

    Raises `ParseError` at once if there are too many.
    """
    pieces = [
        [_choices(text) if at % 2 else (text,) for at, text in enumerate(_SWEEP.split(word))]
        for word in words
    ]
    if (count := math.prod(len(choices) for word in pieces for choices in word)) > MAX_SWEEP:
        raise ParseError(f"the braces give {count:,} commands, and the limit is {MAX_SWEEP:,}")
    spellings = [
        ["".join(map(str, combination)) for combination in itertools.product(*word)] for word in pieces
    ]
    return itertools.product(*spellings)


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
