"""The paired test's error rates, on simulated pairs that are looked at as `farm ab` looks at them."""

import math

import numpy as np
import pytest

from farm.core.settings import Settings
from farm.stats.across_pairs import estimate_pairs, looks, margin_of_mean
from farm.stats.pair_rule import PairRule, log_ratio

MOST_PAIRS = 30


def followed(chance, ratios, deviation, *, heavy_tails=False):
    shape = (len(ratios), MOST_PAIRS)
    noise = chance.standard_t(3, shape) / math.sqrt(3) if heavy_tails else chance.standard_normal(shape)
    everything = np.log(ratios)[:, None] + deviation * noise
    logs, is_open = np.full(shape, np.nan), np.ones(len(ratios), bool)
    for look in looks(MOST_PAIRS):
        logs[is_open, :look] = everything[is_open, :look]
        found = estimate_pairs(logs, np.where(np.isnan(logs), np.nan, deviation / 2), 0.02, MOST_PAIRS)
        is_open = found.verdicts == "undecided"
    return found


@pytest.mark.parametrize("heavy_tails", [False, True])
@pytest.mark.parametrize("deviation", [0.005, 0.015, 0.05])
def test_unchanged_lists_rarely_fail_and_their_intervals_hold(deviation, heavy_tails):
    chance = np.random.default_rng(1)
    lists = [followed(chance, np.ones(30), deviation, heavy_tails=heavy_tails) for _ in range(60)]
    assert sum((each.verdicts == "regressed").any() for each in lists) <= 3
    assert np.mean([np.abs(each.change) <= each.margin for each in lists]) >= 0.94


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(1.05, "regressed"), (1.03, "regressed"), (1 / 1.05, "improved")]
)
def test_a_change_of_a_few_percent_is_found(ratio, verdict):
    chance = np.random.default_rng(2)
    found = [followed(chance, np.full(30, ratio), 0.012).verdicts == verdict for _ in range(10)]
    assert np.mean(found) >= 0.9


def test_clear_cases_cost_few_pairs():
    found = followed(np.random.default_rng(3), np.array([1, 1.5] * 15), 0.003)
    assert set(found.count) == {4} and list(found.verdicts[:2]) == ["same", "regressed"]


def test_pairs_that_agree_by_luck_prove_nothing():
    found = estimate_pairs(np.full((1, 4), 0.04), np.full((1, 4), 0.1), 0.02, MOST_PAIRS)
    assert found.verdicts[0] == "undecided"


def test_the_whole_lists_interval_allows_for_luck_that_its_cases_share():
    chance, held = np.random.default_rng(4), []
    for _ in range(300):
        logs = 0.01 * chance.standard_normal((30, 6)) + 0.01 * chance.standard_normal(6)
        held.append(abs(logs.mean()) <= margin_of_mean(logs, np.ones(30)))
    assert 0.92 <= np.mean(held) <= 0.99


def test_a_pairs_ratio_ignores_the_machines_speed_and_stray_samples():
    chance = np.random.default_rng(5)
    base = 1000 * np.exp(0.3 * chance.standard_normal(60))
    new = 1.03 * base
    new[::10] *= 5
    change, error = log_ratio(list(base), list(new))
    assert math.exp(change) == pytest.approx(1.03) and error < 1e-9


def test_a_pair_stops_when_it_is_precise_or_out_of_time():
    settings, steady, wild = Settings(min_effect=0.02), [1.0] * 30, [0.5, 2.0] * 15
    assert PairRule(settings).stop_reason(steady, steady, 0.1) == "converged"
    assert PairRule(settings).stop_reason(steady, wild, 0.1) is None
    assert PairRule(settings).stop_reason(steady, wild, 0.5) == "max_time"
    assert PairRule(settings).stop_reason(steady[:3], steady[:3], 99) is None
