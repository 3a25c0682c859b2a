"""farm's trimmed statistics work on ragged matrices, and must agree with scipy's on each row."""

import numpy as np
import pytest
from scipy import stats

from farm.stats.across_processes import Trimmed

# These counts have nothing, one and several values cut from each end, and are alike and unlike on the two sides.
COUNTS = [(2, 3), (4, 4), (5, 5), (4, 9), (10, 7), (14, 15), (30, 11)]


def ragged(samples):
    matrix = np.full((len(samples), max(map(len, samples))), np.nan)
    for row, sample in zip(matrix, samples, strict=True):
        row[: len(sample)] = sample
    return matrix


@pytest.mark.parametrize("seed", range(3))
def test_the_pooled_test_is_yuens(seed):
    generator = np.random.default_rng(seed)
    # Heavy tails make the trimming matter.
    base_samples = [generator.standard_t(2, count) for count, _ in COUNTS]
    new_samples = [generator.standard_t(2, count) + 1 for _, count in COUNTS]
    base, new = Trimmed(ragged(base_samples)), Trimmed(ragged(new_samples))
    degrees = base.degrees + new.degrees
    error = np.sqrt((base.squares + new.squares) / degrees * (base.weight + new.weight))

    expected = [
        stats.ttest_ind(*samples, trim=0.2) for samples in zip(new_samples, base_samples, strict=True)
    ]
    assert list((new.mean - base.mean) / error) == pytest.approx([result.statistic for result in expected])
    assert list(degrees) == [result.df for result in expected]
    assert list(base.mean) == pytest.approx([stats.trim_mean(sample, 0.2) for sample in base_samples])
