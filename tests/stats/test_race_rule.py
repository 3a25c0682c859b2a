import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.core.settings import Settings
from farm.core.trials import CONFIRM, OUTPACED, SEARCH
from farm.stats.gain import RaceTimes, confirmed_gain
from farm.stats.race_rule import RaceRule
from farm.stats.rounds import run_rounds
from farm.stats.samples import Sample


def run(times, stage=SEARCH, noise=0.01):
    """The finish, and the order of the turns."""
    turns, draw = [], random.Random(1)

    def take_turn(name):
        turns.append(name)
        time = times[name](len(turns)) if callable(times[name]) else times[name]
        return time and Sample(us=time * draw.lognormvariate(0, noise))

    rule = RaceRule.of(stage, Settings())
    return run_rounds(list(times), take_turn, rule, random.Random(0), lambda: len(turns) * 1e-3), turns


def test_every_round_has_everyone_once_in_an_order_of_its_own():
    _, turns = run(dict.fromkeys("abcd", 100), CONFIRM)
    rounds = [tuple(turns[start : start + 4]) for start in range(0, len(turns), 4)]
    assert all(sorted(each) == list("abcd") for each in rounds)
    assert len(set(rounds)) > 8


def test_the_worse_a_loser_the_sooner_it_leaves():
    finish, _ = run({"best": 100, "twin": 100, "close": 106, "poor": 125, "hopeless": 500})
    assert [len(finish[name].samples) for name in ("hopeless", "poor", "close")] == [2, 5, 9]
    assert {name for name, own in finish.items() if own.stop_reason != OUTPACED} == {"best", "twin"}


def test_one_bad_sample_does_not_put_the_best_out():
    finish, _ = run({"best": lambda turn: 900 if turn <= 2 else 100, "other": 120})
    assert finish["best"].stop_reason != OUTPACED


def test_a_confirmation_drops_nobody_and_a_withdrawal_leaves_no_samples():
    finish, _ = run({"a": 100, "b": 900, "gone": lambda turn: None if turn > 6 else 50}, CONFIRM)
    assert set(finish) == {"a", "b"}
    assert len(finish["a"].samples) == len(finish["b"].samples) >= 21


def test_a_slow_spell_of_the_machine_cancels():
    pace = [1.0] * 10 + [3.0] * 11
    default, challenger = ([time * each for each in pace] for time in (100, 80))
    gain = confirmed_gain([RaceTimes(default, challenger)])
    assert (gain.low, gain.high) == pytest.approx((1.25, 1.25))


def test_no_win_is_smaller_than_the_defaults_distance_from_itself_or_absent_from_one_process():
    default, fast = [100.0] * 21, [95.0] * 21
    assert confirmed_gain([RaceTimes(default, fast, default)] * 2).is_win
    assert not confirmed_gain([RaceTimes(default, fast, [106.0] * 21)] * 2).is_win
    assert not confirmed_gain(
        [RaceTimes(default, fast, default), RaceTimes(default, default, default)]
    ).is_win


def test_the_interval_holds_the_true_gain_nineteen_times_in_twenty():
    draw = random.Random(0)
    gains = (
        confirmed_gain(
            [
                RaceTimes(
                    *([time * draw.lognormvariate(0, 0.1) for _ in range(21)] for time in (130, 100, 130))
                )
            ]
        )
        for _ in itertools.repeat(None, 400)
    )
    assert sum(each.low <= 1.3 <= each.high for each in gains) >= 380


samples = st.lists(st.floats(0, 1e9), min_size=1, max_size=12)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.builds(RaceTimes, samples, samples, samples), min_size=1, max_size=3))
def test_a_gain_lies_within_its_interval_whatever_the_timer_read(processes):
    gain = confirmed_gain(processes)
    assert 0 < gain.low <= gain.ratio <= gain.high
