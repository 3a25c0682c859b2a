"""Chooses which candidates of a case to try next."""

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
"""Without --trials, a space of up to this many candidates is searched completely."""
_LEAST_DEFAULT_TRIALS, _MOST_DEFAULT_TRIALS = 14, 96
_MOST_NEW_PER_RACE = 16
# The optimiser learns only between races, so the races that it guides are short.
_MOST_NEW_PER_GUIDED_RACE = 6
# If a knob has at most this many methods, all of them are tried before the optimiser is asked.
_MOST_METHODS = 6
_MOST_DECLINED_PER_TRIAL = 8

Seeds = Callable[[], Sequence[Candidate]]
"""A Seeds function returns the best candidates of similar cases, the most similar case first."""
_SEEDS = 2
# Another dtype or layout makes a case as distant as a size that is four times as large does.
_OTHER_FORM_DISTANCE = 2.0


class Proposer:
    """A Proposer chooses the next candidates for one case, from its families and its results so far."""

    def __init__(self, families: Sequence[Family], log: SearchLog, trials: int | None, seed: int) -> None:
        self._families, self._log, self._seed = families, log, seed
        size = sum(family.size for family in families)
        size -= any(family.point(log.default) is not None for family in families)
        # Triton's own tuner would try all of a kernel's listed configs, so they add to the default number of
        # trials.
        listed = sum(family.autotuned_configs for family in families)
        self._trials = min(size, trials or default_trials(size - listed) + listed)
        self._is_exhaustive = self._trials == size

    @cached_property
    def left(self) -> int:
        """Returns the number of trials still to come.

        A declined candidate costs almost nothing, so it does not count as a trial in a large space.
        """
        tried = [row for row in self._log.tried.values() if row["stop_reason"] != EXPANDED]
        if self._is_exhaustive:
            return sum(1 for _ in self._untried(self._all_candidates()))
        declined = sum(row["status"] == UNSUPPORTED and row["stop_reason"] != DUPLICATE for row in tried)
        return max(0, self._trials - len(tried) + min(declined, _MOST_DECLINED_PER_TRIAL * self._trials))

    def propose(self, seeds: Seeds) -> list[Candidate]:
        """Returns the candidates of the next race, the most promising first."""
        if not self.left:
            return []
        if self._is_exhaustive:
            rest = list(self._all_candidates())
            # In a random order, even a short budget samples the space evenly.
            random.Random(self._seed).shuffle(rest)
            return list(
                itertools.islice(
                    self._untried(itertools.chain(self._method_candidates(), rest)), _MOST_NEW_PER_RACE
                )
            )
        known = itertools.chain(
            self._family_defaults(), self._seeds_in_space(seeds()), self._method_candidates()
        )
        chosen = list(itertools.islice(self._untried(known), min(self.left, _MOST_NEW_PER_RACE)))
        return chosen + self._ask_optimiser(min(self.left, _MOST_NEW_PER_GUIDED_RACE) - len(chosen), chosen)

    def _untried(self, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
        seen = {self._log.default, *self._log.tried}
        for candidate in candidates:
            if candidate not in seen:
                seen.add(candidate)
                yield candidate

    def _all_candidates(self) -> Iterator[Candidate]:
        return (family.candidate(point) for family in self._families for point in family.points())

    def _family_defaults(self) -> Iterator[Candidate]:
        return (family.candidate(family.origin) for family in self._families)

    def _method_candidates(self) -> Iterator[Candidate]:
        """Yields each family's default, and then the other values of its knobs that choose a method.

        These come early, because another method usually gains more than another size.
        """
        yield from self._family_defaults()
        for family in self._families:
            if family.size > SMALL_SPACE and family not in self._open_families:
                continue
            for axis, values in enumerate(family.knobs.values()):
                if names_methods(values) and len(values) <= _MOST_METHODS:
                    neighbours = family.neighbours(family.origin)
                    yield from (family.candidate(point) for point in neighbours if point[axis])

    def _seeds_in_space(self, seeds: Sequence[Candidate]) -> Iterator[Candidate]:
        for seed, family in itertools.product(seeds, self._families):
            if (point := family.point(seed)) is not None:
                yield family.candidate(point)

    def _results(self, family: Family) -> dict[Point, float | None]:
        """Returns the time of each tried point of the family, or None for a point that has no time."""
        log = self._log
        points = {candidate: family.point(candidate) for candidate in (log.default, *log.tried)}
        return {point: log.time_of(candidate) for candidate, point in points.items() if point is not None}

    @cached_property
    def _open_families(self) -> list[Family]:
        """Returns the families that have untried points, the one with the fastest candidate first."""

        def rank(family: Family) -> tuple[float, int]:
            results = self._results(family)
            return min(filter(None, results.values()), default=float("inf")), len(results)

        return sorted(
            (family for family in self._families if len(self._results(family)) < family.size), key=rank
        )

    def _ask_optimiser(self, wanted: int, taken: Sequence[Candidate]) -> list[Candidate]:
        """Returns up to `wanted` candidates that the optimiser suggests, most of them from the leading family.

        Some other families get one each, because they may be behind only through a poor default.
        """
        if wanted <= 0 or not self._open_families:
            return []
        from farm.tuning.optimiser import suggest

        seed = self._seed + len(self._log.tried)
        leader, *others = self._open_families
        others = sorted(others, key=lambda family: len(self._results(family)))[: wanted // 3]
        chosen: list[Candidate] = []
        for family, share in ((leader, wanted - len(others)), *((other, 1) for other in others)):
            held = [point for candidate in taken if (point := family.point(candidate)) is not None]
            chosen += map(family.candidate, suggest(family, self._results(family), held, share, seed))
        return chosen


def default_trials(size: int) -> int:
    """Returns the number of trials for a space of this size, if --trials is not given.

    A space grows with the product of its knobs' values, but what there is to learn about it grows far more slowly.
    """
    if size <= SMALL_SPACE:
        return size
    return min(_MOST_DEFAULT_TRIALS, max(_LEAST_DEFAULT_TRIALS, 3 * math.isqrt(size) // 2))


class Shape:
    """A Shape holds the features of a case that affect its best config.

    A search starts from the winners of the cases that have the nearest shapes.
    """

    def __init__(self, signature: Signature) -> None:
        specs = (*signature.inputs(), signature.outputs()[0])
        self.group = signature.op, signature.direction, tuple(len(spec.shape) for spec in specs)
        """Only cases of one group can be compared."""
        self._sizes = [math.log2(max(size, 1)) for spec in specs for size in spec.shape]
        layouts = [sorted(range(len(spec.shape)), key=spec.strides.__getitem__) for spec in specs]
        self._form = signature.dtype, layouts

    def distance(self, other: "Shape") -> float:
        """Returns how different two cases of one group are. Doubling one size gives a distance of 1."""
        differences = sum(ours != theirs for ours, theirs in zip(self._form, other._form, strict=True))
        return math.dist(self._sizes, other._sizes) + _OTHER_FORM_DISTANCE * differences


def nearest_winners(shape: Shape, winners: Iterable[tuple[Shape, Candidate]]) -> list[Candidate]:
    """Returns the winners of the cases nearest to this shape. All `winners` must be from the shape's group."""
    others = (pair for pair in winners if pair[0] is not shape)
    return [winner for _, winner in heapq.nsmallest(_SEEDS, others, key=lambda pair: shape.distance(pair[0]))]
