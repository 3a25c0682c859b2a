"""Which candidates of a case to try next."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from farm.core.candidate import Candidate
from farm.core.status import UNSUPPORTED
from farm.core.trials import DUPLICATE, EXPANDED
from farm.tuning.search_log import SearchLog
from farm.tuning.space import Family, Point, names_methods
from registry import Signature

SMALL_SPACE = 32
"""Without --trials, this many candidates are searched whole."""
_LEAST_DEFAULT_TRIALS, _MOST_DEFAULT_TRIALS = 14, 96
_WHOLE_RACE = 16
_GUIDED_RACE = 6  # the optimiser learns between races, so they are short
_MOST_METHODS = 6  # of a knob, for each to be tried before the optimiser is asked
_MOST_DECLINED_PER_TRIAL = 8

Seeds = Callable[[], Sequence[Candidate]]
"""Gives the best candidates of similar cases, the most similar first."""
_SEEDS = 2
_OTHER_FORM = 2.0  # another dtype or layout counts as much as a size that is four times as large


class Proposer:
    def __init__(self, families: Sequence[Family], log: SearchLog, trials: int | None, seed: int) -> None:
        self._families, self._log, self._seed = families, log, seed
        size = sum(family.size for family in families)
        size -= any(family.point(log.default) is not None for family in families)
        listed = sum(family.autotuned_configs for family in families)  # Triton's own tuner would try them all
        self._trials = min(size, trials or default_trials(size - listed) + listed)
        self._is_whole = self._trials == size

    @cached_property
    def left(self) -> int:
        """Trials still to come. A declined candidate costs next to nothing, so a large space does not count it."""
        tried = [row for row in self._log.tried.values() if row["stop_reason"] != EXPANDED]
        if self._is_whole:
            return sum(1 for _ in self._untried(self._everything()))
        declined = sum(row["status"] == UNSUPPORTED and row["stop_reason"] != DUPLICATE for row in tried)
        return max(0, self._trials - len(tried) + min(declined, _MOST_DECLINED_PER_TRIAL * self._trials))

    def propose(self, seeds: Seeds) -> list[Candidate]:
        """The candidates of the next race, the most promising first."""
        if not self.left:
            return []
        if self._is_whole:
            rest = list(self._everything())
            random.Random(self._seed).shuffle(rest)  # so that a short budget still samples it evenly
            return list(itertools.islice(self._untried(itertools.chain(self._methods(), rest)), _WHOLE_RACE))
        known = itertools.chain(self._origins(), self._adopted(seeds()), self._methods())
        chosen = list(itertools.islice(self._untried(known), min(self.left, _WHOLE_RACE)))
        return chosen + self._guided(min(self.left, _GUIDED_RACE) - len(chosen), chosen)

    def _untried(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        seen = {self._log.default, *self._log.tried}
        for candidate in candidates:
            if candidate not in seen:
                seen.add(candidate)
                yield candidate

    def _everything(self) -> Iterator[Candidate]:
        return (family.candidate(point) for family in self._families for point in family.points())

    def _origins(self) -> Iterator[Candidate]:
        return (family.candidate(family.origin) for family in self._families)

    def _methods(self) -> Iterator[Candidate]:
        """Each family's default, then each other value of its method knobs, which gain more than sizes do."""
        yield from self._origins()
        for family in self._families:
            if family.size > SMALL_SPACE and family not in self._open_families:
                continue
            for axis, values in enumerate(family.knobs.values()):
                if names_methods(values) and len(values) <= _MOST_METHODS:
                    yield from (family.candidate(p) for p in family.neighbours(family.origin) if p[axis])

    def _adopted(self, seeds: Sequence[Candidate]) -> Iterator[Candidate]:
        for seed, family in itertools.product(seeds, self._families):
            if (point := family.point(seed)) is not None:
                yield family.candidate(point)

    def _results(self, family: Family) -> dict[Point, float | None]:
        log = self._log
        points = {each: family.point(each) for each in (log.default, *log.tried)}
        return {point: log.time_of(each) for each, point in points.items() if point is not None}

    @cached_property
    def _open_families(self) -> list[Family]:
        """Those with untried points, the one with the fastest candidate first."""

        def standing(family: Family) -> tuple[float, int]:
            results = self._results(family)
            return min(filter(None, results.values()), default=float("inf")), len(results)

        return sorted((each for each in self._families if len(self._results(each)) < each.size), key=standing)

    def _guided(self, wanted: int, taken: Sequence[Candidate]) -> list[Candidate]:
        """Most go to the leading family. Others get one each, as they may only have poor defaults."""
        if wanted <= 0 or not self._open_families:
            return []
        from farm.tuning.optimiser import suggest

        seed = self._seed + len(self._log.tried)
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


class Shape:
    """The features of a case that affect its best config. A search starts from the winners of similar cases."""

    def __init__(self, signature: Signature) -> None:
        specs = (*signature.inputs(), signature.outputs()[0])
        self.group = signature.op, signature.direction, tuple(len(spec.shape) for spec in specs)
        """Only cases of one group can be compared."""
        self._sizes = [math.log2(max(size, 1)) for spec in specs for size in spec.shape]
        layouts = [sorted(range(len(spec.shape)), key=spec.strides.__getitem__) for spec in specs]
        self._form = signature.dtype, layouts

    def distance(self, other: "Shape") -> float:
        differences = sum(ours != theirs for ours, theirs in zip(self._form, other._form, strict=True))
        return math.dist(self._sizes, other._sizes) + _OTHER_FORM * differences


def nearest_winners(shape: Shape, winners: Iterable[tuple[Shape, Candidate]]) -> list[Candidate]:
    """`winners` are those of the shape's group."""
    alike = (each for each in winners if each[0] is not shape)
    return [winner for _, winner in heapq.nsmallest(_SEEDS, alike, key=lambda each: shape.distance(each[0]))]
