"""The search, on histories that are only functions from a commit to a time."""

import random
from dataclasses import fields

import pytest

from farm.analysis.bisection import find_culprits
from farm.core.verdicts import CaseVerdict

LINE = [f"c{at}" for at in range(65)]


class History:
    """A case is a function of a commit's number that gives a time, or a status."""

    def __init__(self, unbuildable=(), merges=None, wrong_turns=(), **cases):
        self.cases, self.merges, self.compared = cases, merges or {}, []
        self.unbuildable, self.wrong_turns = {f"c{at}" for at in unbuildable}, set(wrong_turns)

    def is_measurable(self, commit):
        return commit not in self.unbuildable

    def merged_commits(self, commit):
        return self.merges.get(commit, [])

    def compare(self, base, new, thresholds, attempt):
        self.compared.append((base, new))
        is_fooled = (new, attempt) in self.wrong_turns
        return {key: self._verdict(key, base, new, 1.05 if is_fooled else 1) for key in thresholds}

    def _verdict(self, key, base, new, error):
        before, after = (self.cases[key](float(commit[1:])) for commit in (base, new))
        found = dict.fromkeys(field.name for field in fields(CaseVerdict)) | {"key": key, "note": ""}
        if isinstance(after, str) or isinstance(before, str):
            status = after if isinstance(after, str) else "ok"
            return CaseVerdict(
                **found | {"verdict": "same" if before == after else "broken", "status": status}
            )
        ratio = error * after / before
        verdict = "regressed" if ratio > 1.02 else "same"
        interval = {"ratio": ratio, "low": ratio - 0.005, "high": ratio + 0.005}
        return CaseVerdict(**found | interval | {"verdict": verdict, "status": "ok"})

    def culprits(self):
        ends = self.compare(LINE[0], LINE[-1], self.cases, 0)
        return {culprit.key: culprit for culprit in find_culprits(self, LINE, list(ends.values()), 0.02)}


def step(place, then=1.05):
    return lambda at: then if at >= place else 1


@pytest.mark.parametrize("place", [1, 2, 32, 33, 63, 64])
def test_the_culprit_is_found_in_few_steps_and_confirmed_against_its_parent(place):
    history = History(a=step(place))
    found = history.culprits()["a"]
    assert (found.commit, found.step) == (f"c{place}", 1.05)
    assert history.compared[-1] == (f"c{place - 1}", f"c{place}") and len(history.compared) <= 8


def test_ends_that_are_alike_name_no_commit_and_cost_no_step():
    history = History(a=lambda at: 1.5 if 20 < at < 40 else 1)
    assert history.culprits()["a"].commit is None and len(history.compared) == 1


def test_each_case_has_its_own_culprit():
    found = History(a=step(7), b=step(50, "mismatch"), c=step(7, 3), d=step(99)).culprits()
    assert [culprit.commit for culprit in found.values()] == ["c7", "c50", "c7", None]


@pytest.mark.parametrize("seed", range(30))
def test_skipped_commits_give_a_range_that_holds_the_culprit_and_never_a_wrong_commit(seed):
    chance = random.Random(seed)
    place, skipped = chance.randint(1, 64), set(chance.sample(range(1, 64), 25))
    found = History(skipped, a=step(place)).culprits()["a"]
    low, high = int(found.last_good[1:]), int(found.first_bad[1:])
    assert low < place <= high and set(range(low + 1, high)) <= skipped
    assert found.commit == (None if {place - 1, place} & skipped else f"c{place}")


def test_a_commit_that_crashes_is_not_blamed_for_a_wrong_answer():
    found = History(a=lambda at: "crash" if 25 < at < 35 else step(40, "mismatch")(at)).culprits()
    assert found["a"].commit == "c40"


def test_a_wrong_turn_is_caught_by_the_confirmation():
    assert History(wrong_turns=[("c32", 0)], a=step(50)).culprits()["a"].commit == "c50"


def test_a_drift_is_a_range():
    found = History(a=lambda at: 1.002**at).culprits()["a"]
    assert found.commit is None and "drifts" in found.note and found.step > 1.06


def test_the_first_of_two_steps_is_named_and_the_rest_is_pointed_out():
    found = History(a=lambda at: step(10, 1.1)(at) * step(50, 1.2)(at)).culprits()["a"]
    assert found.commit == "c10" and "only part" in found.note


def test_the_search_goes_into_a_merged_branch():
    merges = {"c20": ["c19", "c19.25", "c19.5", "c19.75"]}
    assert History(merges=merges, a=step(19.5)).culprits()["a"].commit == "c19.5"
    assert History(merges=merges, a=step(20)).culprits()["a"].commit == "c20"
