"""Tests each case's change sequentially. One pair of processes is one observation.

Matrices have a row for each case and a column for each pair, with NaN where a case has fewer.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from farm.core.verdicts import IMPROVED, REGRESSED, SAME, UNDECIDED
from farm.stats.across_processes import FALSE_ALARM_RATE, Trimmed

LOOKS = (4, 6, 9, 13, 20, 30, 45, 70, 100)
"""A case is judged only at these numbers of pairs, and at --max-pairs.

Each judgement is called a look, and the looks share the false alarm rate.
"""

_FEWEST_TO_TRIM = 10
_LEAST_DEVIATION = 0.002
# A case stops once its interval is narrow, which can happen by chance. With this higher quantile, 95% of
# the intervals still hold the true change.
_QUANTILE = 0.985


def looks(most_pairs: int) -> list[int]:
    """Returns the numbers of pairs at which a case is judged."""
    return [*(count for count in LOOKS if count < most_pairs), most_pairs]


@dataclass(frozen=True)
class PairedEstimate:
    """A PairedEstimate holds each case's change, as the logarithm of a ratio. NaN means unknown."""

    change: np.ndarray
    error: np.ndarray
    margin: np.ndarray
    """This is half of the width of the 95% interval."""
    count: np.ndarray
    verdicts: np.ndarray


def estimate_pairs(
    logs: np.ndarray, errors: np.ndarray, min_effect: float, most_pairs: int
) -> PairedEstimate:
    """Returns each case's change and verdict, from the log ratios of its pairs.

    `errors` are the standard errors within each pair. They set a floor on the noise, because pairs can agree
    more closely than that only by chance.
    """
    count, effect, trimmed = (
        np.isfinite(logs).sum(axis=1),
        np.log1p(min_effect),
        Trimmed(logs, _FEWEST_TO_TRIM),
    )
    degrees = np.where(trimmed.degrees > 0, trimmed.degrees, np.nan)
    within = np.nan_to_num(Trimmed(errors).mean)
    variance = np.maximum(trimmed.squares / degrees, np.maximum(within, _LEAST_DEVIATION) ** 2)
    change, error = trimmed.mean, np.sqrt(variance * trimmed.weight)
    margin, size = stdtrit(degrees, _QUANTILE) * error, np.abs(trimmed.mean)

    level = FALSE_ALARM_RATE / len(looks(most_pairs)) / max(1, int(np.count_nonzero(count)))
    changed = (size >= effect) & (stdtr(degrees, -(size - effect / 2) / error) < level)
    # After the last allowed pair, "same" means what it does in `farm compare`.
    same = (size < effect) & (size + margin < np.where(count >= most_pairs, 2, 1) * effect)
    verdicts = np.select([changed & (change > 0), changed, same], [REGRESSED, IMPROVED, SAME], UNDECIDED)
    return PairedEstimate(change, error, margin, count, verdicts.astype(object))


def margin_of_mean(logs: np.ndarray, weights: np.ndarray) -> float | None:
    """Returns half of the width of the 95% interval of a weighted mean of the cases' changes.

    All cases of one pair share the bias of its processes. So the residuals are added up by pair before they
    are squared.
    """
    count = np.isfinite(logs).sum(axis=1)
    if not len(count) or (fewest := count.min()) < 2:
        return None
    residuals = np.nan_to_num(logs - np.nanmean(logs, axis=1)[:, None])
    by_pair = (weights / weights.sum() / np.sqrt(count * (count - 1))) @ residuals
    return float(stdtrit(fewest - 1, 0.975) * np.sqrt((by_pair**2).sum()))
