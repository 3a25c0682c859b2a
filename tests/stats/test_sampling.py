"""Stopping rules and statistics, on numbers."""

import random
import statistics

import pytest

from farm.stats.samples import loops_per_sample, median_interval, spread, uncertainty
from farm.stats.steady_rule import SteadyRule

RULE = SteadyRule(precision=0.02, min_time=0.1, max_time=1.0, min_samples=5, max_samples=50)
STEADY, NOISY = [100.0, 101.0] * 5, [100.0, 150.0] * 5


@pytest.mark.parametrize(
    ("samples", "elapsed", "reason"),
    [
        (STEADY, 0.2, "converged"),
        (STEADY, 0.05, None),
        (STEADY[:4], 99.0, None),
        (STEADY[:5], 0.2, None),
        (STEADY[:5], 1.0, "max_time"),
        ([*STEADY, 5000.0], 0.2, "converged"),
        (NOISY, 0.2, None),
        (NOISY, 1.0, "max_time"),
        (NOISY * 5, 0.01, "max_samples"),
        (STEADY * 5, 0.01, "converged"),
    ],
)
def test_when_sampling_stops(samples, elapsed, reason):
    assert RULE.stop_reason(samples, elapsed) == reason


@pytest.mark.parametrize("size", [6, 10, 17, 40, 200])
def test_the_interval_holds_the_true_median_of_a_skewed_distribution(size):
    rng = random.Random(size)
    intervals = [median_interval([rng.lognormvariate(0, 1) for _ in range(size)]) for _ in range(1000)]
    assert 0.93 <= statistics.mean(low <= 1 <= high for low, high in intervals) < 0.999


@pytest.mark.parametrize("seed", range(10))
def test_spread_and_uncertainty_ignore_order_and_unit(seed):
    rng = random.Random(seed)
    samples = [rng.uniform(1, 2) for _ in range(rng.randint(6, 60))]
    other = [1000 * each for each in rng.sample(samples, len(samples))]
    assert (spread(other), uncertainty(other)) == pytest.approx((spread(samples), uncertainty(samples)))


def test_too_few_samples_give_no_figure():
    assert spread([1.0]) is None and uncertainty([1.0] * 5) is None and uncertainty([0.0] * 9) is None
    assert spread([1.0, 2.0, 3.0, 4.0, 5.0]) == pytest.approx(2 / 3)


def test_short_calls_are_looped_up_to_the_timers_limit():
    assert [loops_per_sample(call, 1.0, 100) for call in (2.0, 0.3, 1e-6, 0.0)] == [1, 4, 100, 100]
