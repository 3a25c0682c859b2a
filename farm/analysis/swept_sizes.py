"""Finds the sweeps in a list of stored cases: those cases that differ only in one size.

Several flags may carry that size, if they keep their proportions, as in m = n = k. The tuner has stricter sweeps of its
own, which need the signatures. These serve only to arrange what is shown.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from farm.analysis.command_parts import PROGRAM, Part, Value, default_number, parts_of

SWEPT_COLUMNS = ("key", "command", "op", "direction", "dtype", "bytes", "flops")
"""A case needs these columns."""
_FEWEST_SIZES = 3
_LEAST_SHARE = 2 / 3
"""A model's layers line up by chance here and there. So an op has sweeps only if they hold this share of its cases."""
_MOST_ROUNDS = 12
# Flags that move together are found by comparing up to 100 cases, each with its next 16.
_PROBES, _NEIGHBOURS, _MOST_JOINT_AXES = 100, 16, 4
_SYMBOL = "N"
"""This stands for a size that has no flag of its own, such as one dimension of a shape."""


@dataclass(frozen=True)
class SweptSize:
    """A SweptSize holds the cases of one sweep."""

    words: tuple[str, ...]
    """These name the op and the values that stay the same, such as `hidden=512`."""
    axis: str
    """This names the size, as in `rows` or `m=n=k`."""
    sizes: dict[str, float]
    """This gives each case's size by its key. The smallest comes first."""


class _Case(NamedTuple):
    key: str
    values: tuple[Any, ...]
    work: tuple[float | None, float | None]


Axis = tuple[int, ...]
"""These are the places of the values that carry the size."""


def swept_sizes(cases: Iterable[Mapping[str, Any]]) -> list[SweptSize]:
    """Returns the sweeps of each op, in the order of the input. A case belongs to at most one."""
    by_op = defaultdict(list)
    for case in cases:
        by_op[case["op"], case["direction"], case["dtype"]].append(case)
    found = []
    for (op, direction, dtype), own in by_op.items():
        head = (op.removeprefix("aten::"), *([] if direction == "fwd" else [direction]), dtype)
        sweeps = list(_sweeps_of_op(head, own)) if len(own) >= _FEWEST_SIZES else []
        if sum(len(sweep.sizes) for sweep in sweeps) >= _LEAST_SHARE * len(own):
            found += sweeps
    return found


def _sweeps_of_op(head: tuple[str, ...], cases: Sequence[Mapping[str, Any]]) -> Iterator[SweptSize]:
    given = [parts_of(case["command"]) for case in cases]
    examples = {part: case["command"] for case, own in zip(cases, given, strict=True) for part in own}
    parts = list(examples)
    defaults = {
        part: default_number(examples[part], part) for part in parts if any(part not in own for own in given)
    }
    waiting = [
        _Case(
            case["key"],
            tuple(own.get(part, defaults.get(part)) for part in parts),
            (case["bytes"], case["flops"]),
        )
        for case, own in zip(cases, given, strict=True)
    ]
    for _ in range(_MOST_ROUNDS):
        choices = [(axis, _lines_along(axis, waiting)) for axis in _axes_of(waiting)]
        # Of two swept flags, the one with more values becomes the axis, as it needs fewer charts.
        axis, lines = max(
            choices, key=lambda choice: (sum(map(len, choice[1])), -len(choice[1])), default=((), [])
        )
        if not lines:
            return
        yield from (_describe(head, parts, axis, line) for line in lines)
        placed = {case.key for line in lines for case in line}
        waiting = [case for case in waiting if case.key not in placed]


def _axes_of(cases: Sequence[_Case]) -> list[Axis]:
    """Returns each value that has enough sizes, and the commonest sets of values that grow by one factor."""
    columns = zip(*(case.values for case in cases), strict=True)
    single = [(at,) for at, column in enumerate(columns) if len(set(column)) >= _FEWEST_SIZES]
    joint: Counter[Axis] = Counter()
    for first in range(0, len(cases), max(1, len(cases) // _PROBES)):
        for other in cases[first + 1 : first + 1 + _NEIGHBOURS]:
            one, two = cases[first].values, other.values
            axis = tuple(at for at, value in enumerate(one) if value != two[at])
            if len(axis) > 1 and _proportions(one, axis) == (_proportions(two, axis) or False):
                joint[axis] += 1
    return [*single, *(axis for axis, _ in joint.most_common(_MOST_JOINT_AXES))]


def _proportions(values: Sequence[Any], axis: Axis) -> tuple[int, ...] | None:
    """Returns the axis's values in lowest terms, or None if they are no sizes."""
    if len(axis) == 1:
        return (1,) if isinstance(values[axis[0]], int | float) else None
    sizes = [values[at] for at in axis]
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        return None
    divisor = math.gcd(*sizes)
    return tuple(size // divisor for size in sizes)


def _lines_along(axis: Axis, cases: Sequence[_Case]) -> list[list[_Case]]:
    lines: defaultdict[object, dict[float, _Case]] = defaultdict(dict)
    for case in cases:
        if proportions := _proportions(case.values, axis):
            fixed = list(case.values)
            for at in axis:
                fixed[at] = None
            lines[proportions, *fixed].setdefault(case.values[axis[0]], case)
    return [[line[size] for size in sorted(line)] for line in lines.values() if _is_sweep(line)]


def _is_sweep(line: Mapping[float, _Case]) -> bool:
    """A number that leaves the work unchanged, such as a mode or a scale, is no size."""
    return len(line) >= _FEWEST_SIZES and len({case.work for case in line.values()} - {(None, None)}) != 1


def _describe(head: tuple[str, ...], parts: Sequence[Part], axis: Axis, line: Sequence[_Case]) -> SweptSize:
    values = line[-1].values
    lead = min(axis, key=lambda at: (values[at], parts[at].dimension is not None))
    equal = [at for at in axis if values[at] == values[lead] and parts[at].dimension is None]
    symbol = parts[lead].flag if equal else _SYMBOL
    flags: defaultdict[str, list[str]] = defaultdict(list)
    for at, (part, value) in enumerate(zip(parts, values, strict=True)):
        is_shown = part != PROGRAM and part.flag not in ("dtype", "backward")
        if is_shown and value is not None and at not in equal:
            flags[part.flag].append(_multiple(value, values[lead], symbol) if at in axis else str(value))
    words = (_word(flag, texts) for flag, texts in flags.items())
    name = "=".join(parts[at].flag for at in equal) or _SYMBOL
    return SweptSize((*head, *words), name, {case.key: case.values[lead] for case in line})


def _multiple(value: Value, size: Value, symbol: str) -> str:
    return symbol if value == size else f"{float(value) / float(size):g}*{symbol}"


def _word(flag: str, texts: Sequence[str]) -> str:
    if flag.startswith("#"):
        return f"[{', '.join(texts)}]"
    if len(texts) > 1:
        return f"{flag}=[{', '.join(texts)}]"
    return flag if texts[0] in ("", "true") else f"{flag}={texts[0]}"
