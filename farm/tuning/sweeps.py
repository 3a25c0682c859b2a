"""Finds the cases of a list that differ in one size, and chooses which sizes to search and which to check."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farm.core.ranges import Pattern, pattern_through, skeleton
from farm.inputs.workload import Case

_MOST_SEARCHED_ONE_BY_ONE = 8
# A case is compared with this many of the cases after it, to find a pattern that they share.
_NEIGHBOURS = 24
_ALIGNMENT = 8


@dataclass(frozen=True)
class Sweep:
    """A Sweep holds cases that follow one pattern, and differ only in its size."""

    pattern: Pattern
    cases: dict[int, Case]
    """These are the cases by size, the smallest first."""

    @property
    def searched(self) -> list[int]:
        """Returns the sizes to search: all if they are few, and otherwise both ends and one for each doubling."""
        first, *others = self.cases
        chosen = [first]
        for size in others:
            if len(self.cases) <= _MOST_SEARCHED_ONE_BY_ONE or size >= 2 * chosen[-1] or size == others[-1]:
                chosen.append(size)
        return chosen

    @property
    def between(self) -> list[Case]:
        """Returns the cases that are not searched. They are left to the ranges of the searched ones."""
        searched = set(self.searched)
        return [case for size, case in self.cases.items() if size not in searched]


def sweeps_in(cases: Sequence[Case]) -> list[Sweep]:
    """Returns the sweeps among the cases. A case belongs to at most one.

    A model's weights keep their size, so cases whose weights differ are never in the same sweep.
    """
    groups: defaultdict[object, dict[tuple[int, ...], Case]] = defaultdict(dict)
    for case in cases:
        (texts, numbers), signature = skeleton(case.command), case.signature
        weights = tuple(spec.shape for spec in signature.inputs() if spec.is_weight)
        groups[texts, signature.direction, weights][numbers] = case
    return [sweep for group in groups.values() for sweep in _sweeps_of_group(group)]


def _sweeps_of_group(group: dict[tuple[int, ...], Case]) -> Iterator[Sweep]:
    texts = skeleton(next(iter(group.values())).command)[0]
    waiting = {group[numbers].command: numbers for numbers in sorted(group)}
    while len(waiting) > 1:
        (command, first), *others = itertools.islice(waiting.items(), 1 + _NEIGHBOURS)
        suggested = Counter(filter(None, (pattern_through(texts, first, numbers) for _, numbers in others)))
        # Any two points lie on a line. So two cases prove a pattern only if it is a plain proportion.
        pattern = next(
            (
                suggestion
                for suggestion, votes in suggested.most_common()
                if votes > 1 or suggestion.is_proportional
            ),
            None,
        )
        members = {size: member for member in waiting if (size := pattern.size_in(member))} if pattern else {}
        cases = {size: group[waiting.pop(members[size])] for size in sorted(members)}
        waiting.pop(command, None)
        if pattern and len({case.signature.bytes() for case in cases.values()}) > 1:
            yield Sweep(pattern, cases)


def sizes_to_check(low: int, high: int) -> list[int]:
    """Returns the sizes to check strictly between two searched sizes.

    These are the sizes next to the two, which tiles fit worst, and some round sizes further in.
    """
    steps = max(2, math.ceil(math.log2(high / low)))
    inner = (round(low * (high / low) ** (step / steps)) for step in range(1, steps))
    aligned = (size - size % _ALIGNMENT if size - size % _ALIGNMENT > low + 1 else size for size in inner)
    return sorted(size for size in {low + 1, high - 1, *aligned} if low < size < high)
