"""One sample of a race takes far too long, as when the system pauses the process."""

import random
from statistics import median

import pytest

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.core.trials import CONFIRM, OUTPACED, SEARCH
from farm.stats.gain import RaceTimes, confirmed_gain
from farm.stats.race_rule import RaceRule
from farm.stats.rounds import run_rounds
from farm.stats.samples import Sample, times_of
from farm.tuning.race_rows import log_times


def stalled_race(true_us, stage, seed, **settings):
    """Returns each entrant's samples. One early sample takes up to 10,000 times as long, and the clock sees it."""
    draw, now, turns = random.Random(seed), 0.0, 0
    stalled_turn = draw.randrange(3 * len(true_us))

    def take_turn(name):
        nonlocal now, turns
        stall = 10 ** draw.uniform(0.5, 4) if turns == stalled_turn else 1
        time_us = true_us[name] * draw.lognormvariate(0, 0.01) * stall
        now, turns = now + time_us / 1e6, turns + 1
        return Sample(us=time_us)

    return run_rounds(list(true_us), take_turn, RaceRule.of(stage, Settings(**settings)), draw, lambda: now)


def ranked(samples_and_reasons):
    rows = [
        Candidate("eager", name).columns()
        | {"status": "ok", "role": "candidate", "stop_reason": reason}
        | {"samples_us": times, "median_us": median(times)}
        for name, (times, reason) in samples_and_reasons.items()
    ]
    times = log_times(rows)
    return [candidate.implementation for candidate in sorted(times, key=times.get)]


@pytest.mark.parametrize("settings", [{}, {"min_samples": 1, "max_time": 1e-6}])
def test_a_stall_neither_drops_the_best_nor_changes_the_ranks(settings):
    true_us = {"best": 100, "near": 130, "slow": 300, "slowest": 900}
    for seed in range(300):
        finish = stalled_race(true_us, SEARCH, seed, **settings)
        assert finish["best"].stop_reason != OUTPACED, seed
        found = ranked({name: (times_of(own.samples), own.stop_reason) for name, own in finish.items()})
        assert found == list(true_us), seed


@pytest.mark.parametrize("default_us", [100, 1_000_000])
@pytest.mark.parametrize("gain", [1.0, 1.3])
def test_a_stall_neither_makes_nor_undoes_a_win(default_us, gain):
    true_us = {"default": default_us, "challenger": default_us / gain, "copy": default_us}
    for seed in range(100):
        finish = stalled_race(true_us, CONFIRM, seed)
        found = confirmed_gain([RaceTimes(*(times_of(own.samples) for own in finish.values()))])
        assert found.is_win == (gain > 1), seed


def test_a_stall_does_not_use_up_the_time_of_a_race():
    for seed in range(100):
        assert len(stalled_race({"a": 1000, "b": 1000}, CONFIRM, seed)["a"].samples) >= 21, seed


def test_an_entrant_that_was_dropped_never_ranks_first():
    assert ranked({"dropped": ([280, 280], OUTPACED), "stayed": ([3000, 3000, *[80] * 9], "converged")}) == [
        "stayed",
        "dropped",
    ]
