"""Finds the commit at which each case became slower or wrong. It knows nothing of git or of processes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from farm.core.status import MISMATCH, OK
from farm.core.verdicts import AGAINST, INCOMPARABLE, REGRESSED, CaseVerdict, Culprit

_ATTEMPTS = 2  # one wrong turn leads to a commit that is not confirmed
_LEAST_SHARE_OF_DRIFT = 0.5

Place = TypeVar("Place")


class Bench(Protocol):
    def compare(
        self, base: str, new: str, thresholds: Mapping[str, float | None], attempt: int
    ) -> Mapping[str, CaseVerdict]:
        """The verdicts by key. With a threshold, a case is measured only until its ratio is above or below it.

        Gives none if either commit cannot be measured.
        """

    def is_measurable(self, commit: str) -> bool: ...

    def merged_line(self, commit: str) -> list[str]:
        """For a merge, the commits that it brought, oldest first, after the one that they start from."""


def find_culprits(
    bench: Bench, line: Sequence[str], ends: Sequence[CaseVerdict], min_effect: float
) -> list[Culprit]:
    """`line` runs from the good commit to the bad one, and `ends` are the verdicts between those two."""
    bad = [case for case in ends if case.verdict in AGAINST]
    found = _Search(bench, line, min_effect).run(bad)
    return [found.get(case.key) or _described(case, note=case.note) for case in ends]


def _described(end: CaseVerdict, **more: str | float | None) -> Culprit:
    return Culprit(key=end.key, command=end.command, verdict=end.verdict, ratio=end.ratio, **more)  # type: ignore[arg-type]


class _Search:
    def __init__(self, bench: Bench, line: Sequence[str], min_effect: float) -> None:
        self._bench, self._line, self._min_effect = bench, line, min_effect

    def run(self, cases: Sequence[CaseVerdict]) -> dict[str, Culprit]:
        found: dict[str, Culprit] = {}
        spans: dict[str, tuple[int, int]] = {}
        for attempt in range(_ATTEMPTS):
            waiting = [case for case in cases if case.key not in found]
            spans = self._narrowed(waiting, attempt)
            for span, group in _grouped(waiting, spans).items():
                found |= self._confirmed(group, span, attempt)
        for case in cases:
            if case.key not in found:
                found[case.key] = self._drift(case, spans[case.key])
        return found

    def _threshold(self, end: CaseVerdict) -> float:
        """Half of a small slowdown. Of a large one less, so that the first of several steps is found."""
        if end.verdict != REGRESSED or not end.ratio:
            return math.inf  # the time does not matter
        change = math.log(end.ratio)
        return math.exp(max(min(change / 2, 1.5 * self._min_effect), change / 4))

    def _narrowed(self, cases: Sequence[CaseVerdict], attempt: int) -> dict[str, tuple[int, int]]:
        """For each case, the places of the last good and the first bad commit."""
        spans = {case.key: (0, len(self._line) - 1) for case in cases}
        skipped: defaultdict[str, set[int]] = defaultdict(set)
        while True:
            middles = {key: at for key, span in spans.items() if (at := self._middle(span, skipped[key]))}
            if not middles:
                return spans
            for at, group in _grouped([case for case in cases if case.key in middles], middles).items():
                thresholds = {case.key: self._threshold(case) for case in group}
                verdicts = self._bench.compare(self._line[0], self._line[at], thresholds, attempt)
                for case in group:
                    is_bad, (low, high) = self._is_bad(verdicts.get(case.key), case), spans[case.key]
                    if is_bad is None:
                        skipped[case.key].add(at)
                    else:
                        spans[case.key] = (low, at) if is_bad else (at, high)

    def _middle(self, span: tuple[int, int], skipped: set[int]) -> int | None:
        low, high = span
        inside = sorted(set(range(low + 1, high)) - skipped, key=lambda at: abs(2 * at - low - high))
        return next((at for at in inside if self._bench.is_measurable(self._line[at])), None)

    def _is_bad(self, found: CaseVerdict | None, end: CaseVerdict) -> bool | None:
        """None if the commit says nothing of the fault that is sought, as when it fails in another way."""
        if found is None:
            return None
        if end.verdict == REGRESSED:
            return None if found.ratio is None else found.ratio > self._threshold(end)
        if found.status == OK:
            return found.verdict == end.verdict == INCOMPARABLE
        return True if (found.status == MISMATCH) == (end.status == MISMATCH) else None

    def _confirmed(
        self, cases: Sequence[CaseVerdict], span: tuple[int, int], attempt: int
    ) -> dict[str, Culprit]:
        low, high = span
        good, bad = self._line[low], self._line[high]
        # Another attempt number, so that no measurement that chose the commit also confirms it.
        verdicts = self._bench.compare(
            good, bad, dict.fromkeys(case.key for case in cases), _ATTEMPTS + attempt
        )
        steps = {
            case.key: step
            for case in cases
            if (step := verdicts.get(case.key)) and step.verdict == case.verdict
        }
        deeper = self._within_merge(bad, list(steps.values())) if high - low == 1 else {}
        found = {}
        for case in (case for case in cases if case.key in steps):
            step = steps[case.key]
            culprit = _described(case, step=step.ratio, last_good=good, first_bad=bad, note=step.note)
            if high - low > 1:
                culprit = replace(culprit, note=f"the {high - low - 1} between these could not be measured")
            else:
                culprit = replace(deeper.get(case.key) or replace(culprit, commit=bad), ratio=case.ratio)
            if case.ratio and case.low and step.high and step.high < case.low:
                culprit = replace(culprit, note="this is only part of the slowdown; bisect again from here")
            found[case.key] = culprit
        return found

    def _within_merge(self, commit: str, steps: Sequence[CaseVerdict]) -> dict[str, Culprit]:
        """If the merged branch is sound by itself, the merge is at fault."""
        if not steps or len(line := self._bench.merged_line(commit)) < 2:
            return {}
        ends = self._bench.compare(line[0], line[-1], dict.fromkeys(each.key for each in steps), 0)
        alike = [end for each in steps if (end := ends.get(each.key)) and end.verdict == each.verdict]
        return _Search(self._bench, line, self._min_effect).run(alike)

    def _drift(self, case: CaseVerdict, span: tuple[int, int]) -> Culprit:
        """No single commit is confirmed, so the range grows until it holds much of the change."""
        (low, high), last, step = span, len(self._line) - 1, case
        while (low, high) != (0, last):
            low, high = max(0, 2 * low - high), min(last, 2 * high - low)
            found = self._bench.compare(self._line[low], self._line[high], {case.key: None}, 0).get(case.key)
            if found and found.verdict == case.verdict and _holds_much(found, case):
                step = found
                break
        cause = "the time drifts" if case.verdict == REGRESSED else "the failure comes and goes"
        note = f"no single commit is confirmed: {cause} over these {high - low} commits"
        return _described(
            case, step=step.ratio, last_good=self._line[low], first_bad=self._line[high], note=note
        )


def _holds_much(part: CaseVerdict, whole: CaseVerdict) -> bool:
    return math.log(part.ratio or 1) >= _LEAST_SHARE_OF_DRIFT * math.log(whole.ratio or 1)


def _grouped(cases: Sequence[CaseVerdict], places: Mapping[str, Place]) -> dict[Place, list[CaseVerdict]]:
    """Cases that need the same commits are measured together."""
    groups = defaultdict(list)
    for case in cases:
        groups[places[case.key]].append(case)
    return groups
