"""Which candidates of a case to try next."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from farm.status import UNSUPPORTED
from farm.tune.history import History
from farm.tune.space import Family, Point, is_ordered
from farm.tune.trials import DUPLICATE, Candidate

SMALL_SPACE = 32
"""Without --trials, this many candidates are searched whole."""
_LEAST_DEFAULT_TRIALS, _MOST_DEFAULT_TRIALS = 14, 96
_WHOLE_RACE = 16
_GUIDED_RACE = 6  # the optimiser learns between races, so they are short
_MOST_METHODS = 6  # of a knob, for each to be tried before the optimiser is asked
_MOST_DECLINED_PER_TRIAL = 8

Seeds = Callable[[], Sequence[Candidate]]
"""Gives the best candidates of similar cases, the most similar first."""


class Proposer:
    def __init__(self, families: Sequence[Family], history: History, trials: int | None, seed: int) -> None:
        self._families, self._history, self._seed = families, history, seed
        size = sum(family.size for family in families)
        size -= any(family.point(history.default) is not None for family in families)
        self._trials = min(size, trials or default_trials(size))
        self._is_whole = self._trials == size

    @cached_property
    def left(self) -> int:
        """Trials still to come. A declined candidate costs next to nothing, so a large space does not count it."""
        tried = self._history.tried.values()
        if self._is_whole:
            return sum(1 for _ in self._untried(self._everything()))
        declined = sum(row["status"] == UNSUPPORTED and row["stop_reason"] != DUPLICATE for row in tried)
        return max(0, self._trials - len(tried) + min(declined, _MOST_DECLINED_PER_TRIAL * self._trials))

    def propose(self, seeds: Seeds) -> list[Candidate]:
        """The newcomers of the next race, the most promising first."""
        if not self.left:
            return []
        if self._is_whole:
            rest = list(self._everything())
            random.Random(self._seed).shuffle(rest)  # should the budget end, no corner was favoured
            return list(itertools.islice(self._untried(itertools.chain(self._methods(), rest)), _WHOLE_RACE))
        known = itertools.chain(self._origins(), self._adopted(seeds()), self._methods())
        chosen = list(itertools.islice(self._untried(known), min(self.left, _WHOLE_RACE)))
        return chosen + self._guided(min(self.left, _GUIDED_RACE) - len(chosen), chosen)

    def _untried(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        seen = {self._history.default, *self._history.tried}
        for candidate in candidates:
            if candidate not in seen:
                seen.add(candidate)
                yield candidate

    def _everything(self) -> Iterator[Candidate]:
        return (family.candidate(point) for family in self._families for point in family.points())

    def _origins(self) -> Iterator[Candidate]:
        return (family.candidate(family.origin) for family in self._families)

    def _methods(self) -> Iterator[Candidate]:
        """Each family as it comes, and then with each of its other methods: these gain more than any size."""
        yield from self._origins()
        for family in self._families:
            if family.size > SMALL_SPACE and family not in self._open_families:
                continue
            for axis, values in enumerate(family.knobs.values()):
                if not is_ordered(values) and len(values) <= _MOST_METHODS:
                    yield from (family.candidate(p) for p in family.neighbours(family.origin) if p[axis])

    def _adopted(self, seeds: Sequence[Candidate]) -> Iterator[Candidate]:
        for seed, family in itertools.product(seeds, self._families):
            if (point := family.point(seed)) is not None:
                yield family.candidate(point)

    def _results(self, family: Family) -> dict[Point, float | None]:
        history = self._history
        points = {each: family.point(each) for each in (history.default, *history.tried)}
        return {point: history.time_of(each) for each, point in points.items() if point is not None}

    @cached_property
    def _open_families(self) -> list[Family]:
        """Those with untried points, the one with the fastest candidate first."""

        def standing(family: Family) -> tuple[float, int]:
            results = self._results(family)
            return min(filter(None, results.values()), default=float("inf")), len(results)

        return sorted((each for each in self._families if len(self._results(each)) < each.size), key=standing)

    def _guided(self, wanted: int, taken: Sequence[Candidate]) -> list[Candidate]:
        """Most go to the leading family, and one each to others, whose defaults may be all that is wrong."""
        if wanted <= 0 or not self._open_families:
            return []
        from farm.tune.optimiser import suggest

        seed = self._seed + len(self._history.tried)
        leader, *others = self._open_families
        others = sorted(others, key=lambda family: len(self._results(family)))[: wanted // 3]
        chosen: list[Candidate] = []
        for family, share in ((leader, wanted - len(others)), *((each, 1) for each in others)):
            held = [point for each in taken if (point := family.point(each)) is not None]
            chosen += map(family.candidate, suggest(family, self._results(family), held, share, seed))
        return chosen


def default_trials(size: int) -> int:
    """A space grows with the product of its knobs' values, but what there is to learn about it grows far slower."""
    if size <= SMALL_SPACE:
        return size
    return min(_MOST_DEFAULT_TRIALS, max(_LEAST_DEFAULT_TRIALS, 3 * math.isqrt(size) // 2))
