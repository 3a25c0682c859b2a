"""The sampling loop on planted times: warm-up, a disturbed machine, and a throttled GPU."""

import itertools
import math
import random
import statistics
from dataclasses import replace

import pytest

from farm.core.settings import Settings
from farm.kernels.device import Reading
from farm.kernels.timer import Timed
from farm.measure.sampler import Sampler
from farm.stats.rounds import SampleSet, run_rounds
from farm.stats.samples import Sample
from farm.stats.steady_rule import SteadyRule
from tests.checks import checked_call, only_case

RULE = SteadyRule.of(Settings())
CASE = only_case("gemm -m 4 -n 4 -k 4")


def collected(us_at, rule=RULE, control_at=lambda now: None, noise=0.01, seed=0):
    """`us_at` gives a call's time from the seconds that have passed. Also returns how many did."""
    draw, now = random.Random(seed), 0.0

    def take(_):
        nonlocal now
        us, control_us = us_at(now) * draw.lognormvariate(0, noise), control_at(now)
        now += us / 1e6
        return Sample(us=us, ended=now, control_us=control_us)

    return run_rounds(["kernel"], take, rule, clock=lambda: now)["kernel"], now


def median(found):
    return statistics.median(each.us for each in found.samples)


@pytest.mark.parametrize("call_us", [200, 1000, 8000])
@pytest.mark.parametrize(
    "slowness",
    [
        lambda now: 1.3 if now < 0.1 else 1,
        lambda now: 3 if now < 0.04 else 1,
        lambda now: 1 + math.exp(-now / 0.08),
        lambda now: max(1, 1.5 - now),
    ],
    ids=["step", "early step", "decay", "ramp"],
)
def test_a_slow_start_is_left_out(call_us, slowness):
    found, _ = collected(lambda now: call_us * slowness(now))
    assert median(found) == pytest.approx(call_us, rel=0.04) and found.is_steady
    assert len(found.samples) <= RULE.max_samples


@pytest.mark.parametrize("noise", [0.0, 0.02, 0.1])
def test_steady_times_cost_no_more_than_the_usual_budget(noise):
    runs = [collected(lambda now: 1000, noise=noise, seed=seed) for seed in range(40)]
    assert sum(found.is_steady for found, _ in runs) >= 39
    assert statistics.mean(seconds for _, seconds in runs) < 0.25


@pytest.mark.parametrize("call_us", [2000, 10_000])
def test_sampling_stops_early_only_if_the_rest_of_the_budget_cannot_reach_the_precision(call_us):
    patient = replace(RULE, stops_when_noisy=False)
    stopped_early = lost = 0
    for seed in range(200):
        noise = random.Random(seed).uniform(0.01, 0.3)
        (early, seconds), (late, all_seconds) = (
            collected(lambda now: call_us, rule, noise=noise, seed=seed) for rule in (RULE, patient)
        )
        if early.stop_reason == "noisy":
            stopped_early += seconds < 0.8 * all_seconds
            lost += late.stop_reason == "converged"
    assert stopped_early > 100 and lost <= 10


def test_a_precision_of_zero_uses_the_whole_budget():
    found, seconds = collected(lambda now: 2000, replace(RULE, precision=0.0), noise=0.1)
    assert found.stop_reason == "max_time" and seconds >= RULE.max_time


@pytest.mark.parametrize("us_at", [lambda now: 5000 * 0.4**now, lambda now: 1000 * (1 + 4 * now)])
def test_times_that_never_settle_end_in_time_and_say_so(us_at):
    found, seconds = collected(us_at)
    assert not found.is_steady and seconds < 1.3


def test_samples_beside_a_slow_control_are_left_out():
    def slowness(now):
        return 2 if now % 0.01 < 0.007 else 1

    found, _ = collected(lambda now: 1000 * slowness(now), control_at=lambda now: 40 * slowness(now), noise=0)
    assert {(each.us, each.control_us) for each in found.samples} == {(1000, 40)}


def test_a_machine_that_never_calms_down_shows_in_the_control():
    found, seconds = collected(
        lambda now: 2000, replace(RULE, quiet_control_us=40, max_time_factor=2), lambda now: 80
    )
    assert (found.stop_reason, found.samples[0].control_us, seconds) == (
        "disturbed",
        80,
        pytest.approx(0.5, abs=0.01),
    )


class Heating:
    """A timer, and the sensors of its GPU, which runs at half speed in the chosen samples."""

    name, cache_state, most_loops = "planted", "cold", 1

    def __init__(self, pattern):
        self._pattern = itertools.cycle(pattern)

    def time(self, call, loops):
        self._is_hot = next(self._pattern)
        return Timed(20e-3 if self._is_hot else 10e-3, call(), 5e-6)

    def sensors(self):
        return Reading(900 if self._is_hot else 1800, self._is_hot)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [((True, True, False), (10_000, 1800, 12, True)), ((True,), (20_000, 900, 20, False))],
)
def test_throttled_samples_are_set_aside_while_there_is_hope_of_others(pattern, expected):
    gpu = Heating(pattern)
    sampler = Sampler(checked_call(CASE, timer=gpu), gpu.sensors, throttle_wait_seconds=0.4)
    row = sampler.columns(SampleSet([sampler.sample() for _ in range(6)], "converged", True))
    assert (row["median_us"], row["clock_mhz"], row["throttled_samples"], row["steady"]) == expected


def test_a_short_call_is_looped_even_if_its_first_sample_is_slow():
    class Timer:
        name, cache_state, most_loops = "planted", "warm", 1000
        first = iter([1e-3] * 4)

        def time(self, call, loops):
            return Timed(next(self.first, loops * 10e-6), call())

    sampler = Sampler(checked_call(CASE, timer=Timer()))
    assert (sampler.sample().us, sampler.loops) == (pytest.approx(10), 20)
