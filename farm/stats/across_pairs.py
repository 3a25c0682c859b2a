"""A sequential test of each case's change, in which a pair of processes is one observation.

Matrices have a row for each case and a column for each pair, with NaN where a case has fewer.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from farm.core.verdicts import IMPROVED, REGRESSED, SAME, UNDECIDED
from farm.stats.across_processes import FALSE_ALARM_RATE, Trimmed

LOOKS = (4, 6, 9, 13, 20, 30, 45, 70, 100)
"""A case is judged only at these numbers of pairs, and at --max-pairs. The looks share the false alarm rate."""

_FEWEST_TO_TRIM = 10
_LEAST_DEVIATION = 0.002
# A case stops once its interval is narrow, which it may be by luck. This keeps 95% of intervals right.
_QUANTILE = 0.985


def looks(most_pairs: int) -> list[int]:
    return [*(each for each in LOOKS if each < most_pairs), most_pairs]


@dataclass(frozen=True)
class PairedEstimate:
    """In logs. NaN means unknown."""

    change: np.ndarray
    error: np.ndarray
    margin: np.ndarray
    """Half of the 95% interval."""
    count: np.ndarray
    verdicts: np.ndarray


def estimate_pairs(
    logs: np.ndarray, errors: np.ndarray, min_effect: float, most_pairs: int
) -> PairedEstimate:
    """`errors` are the standard errors within each pair. Pairs that agree better than those do so by luck."""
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
    # With no pairs left to spend, "same" means what it does in `farm compare`.
    same = (size < effect) & (size + margin < np.where(count >= most_pairs, 2, 1) * effect)
    verdicts = np.select([changed & (change > 0), changed, same], [REGRESSED, IMPROVED, SAME], UNDECIDED)
    return PairedEstimate(change, error, margin, count, verdicts.astype(object))


def margin_of_mean(logs: np.ndarray, weights: np.ndarray) -> float | None:
    """Half the 95% interval of a weighted mean of the cases' changes.

    The cases of one pair share its luck, so the residuals are added up by pair before they are squared.
    """
    count = np.isfinite(logs).sum(axis=1)
    if not len(count) or (fewest := count.min()) < 2:
        return None
    residuals = np.nan_to_num(logs - np.nanmean(logs, axis=1)[:, None])
    by_pair = (weights / weights.sum() / np.sqrt(count * (count - 1))) @ residuals
    return float(stdtrit(fewest - 1, 0.975) * np.sqrt((by_pair**2).sum()))
