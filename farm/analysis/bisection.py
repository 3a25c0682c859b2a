"""This module finds the commit at which each case became slower or wrong. It knows no git and no processes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from farm.core.status import MISMATCH, NOT_THE_SAME_CASE, OK
from farm.core.verdicts import AGAINST, INCOMPARABLE, REGRESSED, CaseVerdict, Culprit

_ATTEMPTS = 2  # One misjudged step leads to a commit that is not confirmed, so the search is tried again.
_LEAST_SHARE_OF_DRIFT = 0.5

Position = TypeVar("Position")


class History(Protocol):
    """A History compares the commits of a repository."""

    def compare(
        self, base: str, new: str, thresholds: Mapping[str, float | None], attempt: int
    ) -> Mapping[str, CaseVerdict]:
        """Returns the verdicts by key, or none if either commit cannot be measured.

        A case with a threshold is measured only until its ratio is clearly above or below the threshold.
        """

    def is_measurable(self, commit: str) -> bool:
        """Says whether the commit can be built and started."""

    def merged_commits(self, commit: str) -> list[str]:
        """Returns the commit from which a merged branch starts, and then the branch's commits, oldest first.

        The list is empty for a commit that is not a merge.
        """


def find_culprits(
    history: History, commits: Sequence[str], ends: Sequence[CaseVerdict], min_effect: float
) -> list[Culprit]:
    """Returns what the search found for each case.

    `commits` runs from the good commit to the bad one, and `ends` are the verdicts between those two.
    """
    worse = [case for case in ends if case.verdict in AGAINST and NOT_THE_SAME_CASE not in case.note]
    culprits = _Search(history, commits, min_effect).run(worse)
    return [culprits.get(case.key) or _make_culprit(case, note=case.note) for case in ends]


def _make_culprit(end: CaseVerdict, **more: str | float | None) -> Culprit:
    described = {
        name: getattr(end, name) for name in ("key", "command", "verdict", "ratio", "implementation")
    }
    return Culprit(**described | more)  # type: ignore[arg-type]


class _Search:
    """A _Search bisects one list of commits. A span holds the indexes of a good and of a later bad commit."""

    def __init__(self, history: History, commits: Sequence[str], min_effect: float) -> None:
        self._history, self._commits, self._min_effect = history, commits, min_effect

    def run(self, cases: Sequence[CaseVerdict]) -> dict[str, Culprit]:
        """Returns the culprit of each case, by key."""
        culprits: dict[str, Culprit] = {}
        spans: dict[str, tuple[int, int]] = {}
        for attempt in range(_ATTEMPTS):
            waiting = [case for case in cases if case.key not in culprits]
            spans = self._narrow_spans(waiting, attempt)
            for span, group in _group_cases(waiting, spans).items():
                culprits |= self._confirm(group, span, attempt)
        for case in cases:
            if case.key not in culprits:
                culprits[case.key] = self._locate_drift(case, spans[case.key])
        return culprits

    def _threshold(self, end: CaseVerdict) -> float:
        """Returns the ratio above which a commit counts as bad.

        This is half of a small slowdown. Of a large one it is less than half, so that the first of several
        steps is found.
        """
        if end.verdict != REGRESSED or not end.ratio:
            return math.inf  # The case has failed, so its time does not matter.
        change = math.log(end.ratio)
        return math.exp(max(min(change / 2, 1.5 * self._min_effect), change / 4))

    def _narrow_spans(self, cases: Sequence[CaseVerdict], attempt: int) -> dict[str, tuple[int, int]]:
        """Returns, for each case, the indexes of the last good and the first bad commit."""
        spans = {case.key: (0, len(self._commits) - 1) for case in cases}
        skipped: defaultdict[str, set[int]] = defaultdict(set)
        while True:
            middles = {
                key: index
                for key, span in spans.items()
                if (index := self._choose_middle(span, skipped[key]))
            }
            if not middles:
                return spans
            unfinished = [case for case in cases if case.key in middles]
            for index, group in _group_cases(unfinished, middles).items():
                thresholds = {case.key: self._threshold(case) for case in group}
                verdicts = self._history.compare(self._commits[0], self._commits[index], thresholds, attempt)
                for case in group:
                    is_bad, (low, high) = self._is_bad(verdicts.get(case.key), case), spans[case.key]
                    if is_bad is None:
                        skipped[case.key].add(index)
                    else:
                        spans[case.key] = (low, index) if is_bad else (index, high)

    def _choose_middle(self, span: tuple[int, int], skipped: set[int]) -> int | None:
        low, high = span
        inside = sorted(set(range(low + 1, high)) - skipped, key=lambda index: abs(2 * index - low - high))
        return next((index for index in inside if self._history.is_measurable(self._commits[index])), None)

    def _is_bad(self, measured: CaseVerdict | None, end: CaseVerdict) -> bool | None:
        """Returns None if the commit says nothing about the fault that is sought, as when it fails in another
        way.
        """
        if measured is None:
            return None
        if end.verdict == REGRESSED:
            return None if measured.ratio is None else measured.ratio > self._threshold(end)
        if measured.status == OK:
            return measured.verdict == end.verdict == INCOMPARABLE
        return True if (measured.status == MISMATCH) == (end.status == MISMATCH) else None

    def _confirm(
        self, cases: Sequence[CaseVerdict], span: tuple[int, int], attempt: int
    ) -> dict[str, Culprit]:
        """Measures the two ends of the span again, and returns the culprits of the cases that this confirms."""
        low, high = span
        good, bad = self._commits[low], self._commits[high]
        # The attempt number is new, so that no measurement that chose the commit also confirms it.
        verdicts = self._history.compare(
            good, bad, dict.fromkeys(case.key for case in cases), _ATTEMPTS + attempt
        )
        steps = {
            case.key: step
            for case in cases
            if (step := verdicts.get(case.key)) and step.verdict == case.verdict
        }
        deeper = self._search_within_merge(bad, list(steps.values())) if high - low == 1 else {}
        culprits = {}
        for case in (case for case in cases if case.key in steps):
            step = steps[case.key]
            culprit = _make_culprit(case, step=step.ratio, last_good=good, first_bad=bad, note=step.note)
            if high - low > 1:
                culprit = replace(culprit, note=f"the {high - low - 1} between these could not be measured")
            else:
                culprit = replace(deeper.get(case.key) or replace(culprit, commit=bad), ratio=case.ratio)
            if case.ratio and case.low and step.high and step.high < case.low:
                culprit = replace(culprit, note="this is only part of the slowdown; bisect again from here")
            culprits[case.key] = culprit
        return culprits

    def _search_within_merge(self, commit: str, steps: Sequence[CaseVerdict]) -> dict[str, Culprit]:
        """Searches the branch that a merge brought. If the branch is sound by itself, the merge is at fault."""
        if not steps or len(commits := self._history.merged_commits(commit)) < 2:
            return {}
        ends = self._history.compare(commits[0], commits[-1], dict.fromkeys(step.key for step in steps), 0)
        alike = [end for step in steps if (end := ends.get(step.key)) and end.verdict == step.verdict]
        return _Search(self._history, commits, self._min_effect).run(alike)

    def _locate_drift(self, case: CaseVerdict, span: tuple[int, int]) -> Culprit:
        """Widens the span until it holds at least half of the change, for a case that has no confirmed commit."""
        (low, high), last, step = span, len(self._commits) - 1, case
        while (low, high) != (0, last):
            low, high = max(0, 2 * low - high), min(last, 2 * high - low)
            good, bad = self._commits[low], self._commits[high]
            measured = self._history.compare(good, bad, {case.key: None}, 0).get(case.key)
            if measured and measured.verdict == case.verdict and _explains_change(measured, case):
                step = measured
                break
        cause = "the time drifts" if case.verdict == REGRESSED else "the failure comes and goes"
        note = f"no single commit is confirmed: {cause} over these {high - low} commits"
        return _make_culprit(
            case, step=step.ratio, last_good=self._commits[low], first_bad=self._commits[high], note=note
        )


def _explains_change(part: CaseVerdict, whole: CaseVerdict) -> bool:
    return math.log(part.ratio or 1) >= _LEAST_SHARE_OF_DRIFT * math.log(whole.ratio or 1)


def _group_cases(
    cases: Sequence[CaseVerdict], positions: Mapping[str, Position]
) -> dict[Position, list[CaseVerdict]]:
    """Groups the cases that need the same commits, so that they are measured together."""
    groups = defaultdict(list)
    for case in cases:
        groups[positions[case.key]].append(case)
    return groups
