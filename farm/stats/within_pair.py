"""What one pair of processes says of a case, from samples that they took in turns. It needs no numpy."""

import math
import statistics
from collections.abc import Sequence

from farm.core.settings import Settings

_ROUNDS_TO_CONVERGE = 20
_TRIMMED_SHARE = 0.25
_SHORTEST_US = 1e-3  # a device's timer can read zero


def log_ratio(base: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """The mean of the middle half of the rounds' log ratios, and its standard error."""
    logs = sorted(
        math.log(max(b, _SHORTEST_US) / max(a, _SHORTEST_US)) for a, b in zip(base, new, strict=True)
    )
    cut = int(len(logs) * _TRIMMED_SHARE)
    kept = logs[cut : len(logs) - cut]
    pulled = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(pulled)
    squares = sum((each - mean) ** 2 for each in pulled)
    return statistics.fmean(kept), math.sqrt(squares / max(len(kept) * (len(kept) - 1), 1))


def reason_to_stop(
    base: Sequence[float], new: Sequence[float], seconds: float, settings: Settings
) -> str | None:
    """Each side may take --max-time. Beyond a fifth of --min-effect, another pair tells more than more rounds."""
    if (rounds := len(base)) < settings.min_samples:
        return None
    if rounds >= settings.max_samples:
        return "max_samples"
    if seconds >= 2 * settings.max_time:
        return "max_time"
    is_precise = rounds >= _ROUNDS_TO_CONVERGE and log_ratio(base, new)[1] <= settings.min_effect / 5
    return "converged" if is_precise and seconds >= 2 * settings.min_time else None
