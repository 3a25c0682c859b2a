import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from farm.stats.across_processes import Processes, estimate

EFFECT = 0.05


def processes(logs, control=np.nan):
    return Processes(logs, logs - 0.01, np.full(logs.shape, np.log(control)))


def noisy(seed, cases, count, deviation, factor=1.0):
    return np.log(factor) + np.random.default_rng(seed).normal(0, 1, (cases, count)) * deviation


def share(found, verdict):
    return (found.verdicts == verdict).mean()


@pytest.mark.parametrize("count", [2, 3, 5, 10])
@pytest.mark.parametrize("deviation", [0.01, 0.05, 0.2])
def test_unchanged_runs_of_many_cases_seldom_raise_any_alarm(count, deviation):
    deviations = deviation * np.random.default_rng(0).lognormal(0, 0.3, (500, 1))
    alarms = 0
    for seed in range(0, 80, 2):
        base, new = (processes(noisy(each, 500, count, deviations)) for each in (seed, seed + 1))
        alarms += share(estimate(base, new, EFFECT), "regressed") > 0
    assert alarms <= 2


def test_planted_changes_are_found_and_no_others():
    factors = np.ones((300, 1))
    factors[:20], factors[20:40], factors[40:60] = 1.2, 0.8, 1.02
    found = estimate(processes(noisy(0, 300, 5, 0.015)), processes(noisy(1, 300, 5, 0.015, factors)), EFFECT)
    assert np.flatnonzero(found.verdicts == "regressed").tolist() == list(range(20))
    assert np.flatnonzero(found.verdicts == "improved").tolist() == list(range(20, 40))
    assert (found.verdicts[60:] == "same").mean() > 0.98


@pytest.mark.parametrize("count", [2, 4, 7, 12])
def test_the_interval_holds_the_true_ratio(count):
    found = estimate(
        processes(noisy(0, 4000, count, 0.04)), processes(noisy(1, 4000, count, 0.04, 1.1)), EFFECT
    )
    assert 0.93 < ((found.low < np.log(1.1)) & (np.log(1.1) < found.high)).mean() < 0.995


def test_one_process_a_side_decides_nothing():
    found = estimate(processes(noisy(0, 50, 1, 0.01)), processes(noisy(1, 50, 1, 0.01, 2)), EFFECT)
    assert share(found, "undecided") == 1
    assert np.isnan(found.low).all()


def test_one_wild_process_neither_makes_nor_hides_a_regression():
    new = noisy(1, 2, 5, 0.005, np.array([[1], [1.2]]))
    new[:, 0] += np.log(1.66)
    assert estimate(processes(noisy(0, 2, 5, 0.005)), processes(new), EFFECT).verdicts.tolist() == [
        "same",
        "regressed",
    ]


def test_slow_medians_over_unchanged_minimums_are_a_busy_machine():
    base = processes(noisy(0, 20, 5, 0.01))
    busy = Processes(noisy(1, 20, 5, 0.01, 1.4), base.minimums, base.controls)
    assert share(estimate(base, busy, EFFECT), "undecided") == 1


@pytest.mark.parametrize(
    ("case", "control", "verdict"),
    [
        (1.3, 1.3, "undecided"),
        (1.08, 1.08, "same"),
        (1.45, 1.3, "undecided"),
        (1.3, 1.0, "regressed"),
        (2.5, 1.3, "regressed"),
        (0.7, 0.7, "undecided"),
    ],
)
def test_a_control_tells_a_slow_machine_from_a_slow_kernel(case, control, verdict):
    base, new = processes(noisy(0, 20, 5, 0.005), 40), processes(noisy(1, 20, 5, 0.005, case), 40 * control)
    assert share(estimate(base, new, EFFECT), verdict) == 1


@pytest.mark.parametrize("sensitivity", [0, 1, 1.8])
def test_how_much_a_case_follows_the_control_is_learnt(sensitivity):
    def side(seed, factor):
        machine = np.random.default_rng(seed).uniform(0, 0.2, (100, 8))
        times = noisy(seed + 10, 100, 8, 0.015, factor) + sensitivity * machine
        return Processes(times, times, np.log(40) + machine)

    assert share(estimate(side(0, 1), side(1, 1), EFFECT), "same") > 0.97
    assert share(estimate(side(0, 1), side(1, 1.2), EFFECT), "regressed") > 0.95


def test_a_fit_is_not_trusted_on_a_slower_machine_than_it_has_seen():
    calm = np.random.default_rng(0).uniform(0, 0.08, (100, 12))
    base = Processes(*[calm + noisy(1, 100, 12, 0.005)] * 2, np.log(40) + calm)
    assert (
        share(estimate(base, processes(noisy(2, 100, 5, 0.005, 1.35), 40 * 1.18), EFFECT), "undecided") == 1
    )


def test_the_minimum_effect_is_respected():
    base, new = processes(noisy(0, 20, 8, 0.002)), processes(noisy(1, 20, 8, 0.002, 1.08))
    assert share(estimate(base, new, 0.05), "regressed") == 1
    assert share(estimate(base, new, 0.10), "same") == 1


times = st.lists(st.floats(-5, 15), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(times, times)
def test_swapping_the_sides_mirrors_the_answer(first, second):
    base, new = (processes(np.array([[*each, np.nan]])) for each in (first, second))
    there, back = estimate(base, new, EFFECT), estimate(new, base, EFFECT)
    assert there.base[0] == pytest.approx(stats.trim_mean(first, 0.2), abs=1e-9)
    np.testing.assert_allclose([there.change, there.low], [-back.change, -back.high], atol=1e-9)
    mirrored = {"regressed": "improved", "improved": "regressed"}
    assert back.verdicts[0] == mirrored.get(there.verdicts[0], there.verdicts[0])
