"""Finds the cases of a list that differ in one size, and chooses which sizes to search and which to check."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farm.core.ranges import Pattern, pattern_through, skeleton
from farm.inputs.workload import Case

_MOST_SEARCHED_ONE_BY_ONE = 8
_NEIGHBOURS = 24  # that may suggest a pattern for a case
_ALIGNMENT = 8


@dataclass(frozen=True)
class Sweep:
    pattern: Pattern
    cases: dict[int, Case]
    """By size, the smallest first."""

    @property
    def searched(self) -> list[int]:
        """All sizes if they are few. Otherwise the ends, and one for each doubling."""
        first, *others = self.cases
        chosen = [first]
        for size in others:
            if len(self.cases) <= _MOST_SEARCHED_ONE_BY_ONE or size >= 2 * chosen[-1] or size == others[-1]:
                chosen.append(size)
        return chosen

    @property
    def between(self) -> list[Case]:
        searched = set(self.searched)
        return [case for size, case in self.cases.items() if size not in searched]


def sweeps_in(cases: Sequence[Case]) -> list[Sweep]:
    """A case is in at most one. A model's weights keep their size, so cases with other weights are apart."""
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
        suggested = Counter(filter(None, (pattern_through(texts, first, each) for _, each in others)))
        # Some line goes through any two points, so two prove only a plain proportion.
        pattern = next(
            (each for each, met in suggested.most_common() if met > 1 or each.is_proportional), None
        )
        members = {size: each for each in waiting if (size := pattern.size_in(each))} if pattern else {}
        cases = {size: group[waiting.pop(members[size])] for size in sorted(members)}
        waiting.pop(command, None)
        if pattern and len({each.signature.bytes() for each in cases.values()}) > 1:
            yield Sweep(pattern, cases)


def sizes_to_check(low: int, high: int) -> list[int]:
    """Strictly between two searched sizes: those next to them, which tiles fit worst, and round ones further in."""
    steps = max(2, math.ceil(math.log2(high / low)))
    inner = (round(low * (high / low) ** (step / steps)) for step in range(1, steps))
    aligned = (each - each % _ALIGNMENT if each - each % _ALIGNMENT > low + 1 else each for each in inner)
    return sorted(each for each in {low + 1, high - 1, *aligned} if low < each < high)
