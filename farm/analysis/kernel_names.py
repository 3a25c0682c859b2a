"""Compares lists of a device's kernel names, and shortens the names for display."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile

_LONGEST_NAME = 60
_LONGEST_EXCERPT = 40
_MOST_LISTED = 3
_CPP_FUNCTION = re.compile(r"(?:void )?(?:\w+::)*(\w+)[<(]")


def subtract_kernels(kernels: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """Returns one name for each launch in `kernels` that `others` lacks. The order of launches is ignored."""
    return tuple((Counter(kernels) - Counter(others)).elements())


def list_kernels(kernels: Sequence[str], beside: Sequence[str] = ()) -> str:
    """Returns the first few kernels as text.

    Each name is short, but distinct from the others and from those `beside`.
    """
    launches = Counter(kernels)
    names = {*kernels, *beside}
    listed = [
        (f"{count} x " if count > 1 else "") + _shorten_among(name, names)
        for name, count in list(launches.items())[:_MOST_LISTED]
    ]
    unlisted = len(launches) - len(listed)
    return ", ".join(listed) + (f" and {unlisted:,} more" if unlisted else "")


def _shorten(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    function = _CPP_FUNCTION.match(name.replace("(anonymous namespace)::", ""))
    return (function[1] if function else name)[:_LONGEST_NAME] + "..."


def _shorten_among(name: str, names: Collection[str]) -> str:
    """Two instances of one template differ only deep in their names, so that part is shown too."""
    short = _shorten(name)
    namesakes = [other for other in names if other != name and _shorten(other) == short]
    if not namesakes:
        return short
    difference = max(_first_difference(name, other) for other in namesakes)
    start = max(0, difference - _LONGEST_EXCERPT // 2)
    end = start + _LONGEST_EXCERPT
    return short + name[start:end] + ("..." if end < len(name) else "")


def _first_difference(name: str, other: str) -> int:
    return sum(takewhile(bool, map(operator.eq, name, other)))
