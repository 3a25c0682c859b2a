"""When to stop sampling, and what the samples say. Plain functions of numbers."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Under 6 samples, even the whole range holds the median with less than 95% confidence.
_FEWEST_FOR_INTERVAL = 6
_Z_95 = 1.96


@dataclass(frozen=True)
class StoppingRule:
    precision: float
    min_time: float
    max_time: float
    min_samples: int
    max_samples: int

    def stop_reason(self, samples: Sequence[float], elapsed: float) -> str | None:
        """`converged`, `max_time`, `max_samples`, or None to go on."""
        if len(samples) < self.min_samples:
            return None
        limit = "max_samples" if len(samples) >= self.max_samples else None
        limit = "max_time" if elapsed >= self.max_time else limit
        if limit or elapsed >= self.min_time:
            known_to = uncertainty(samples)
            if known_to is not None and known_to <= self.precision:
                return "converged"
        return limit


def uncertainty(samples: Sequence[float]) -> float | None:
    """Half the width of the median's 95% interval, over the median. It assumes no distribution."""
    if len(samples) < _FEWEST_FOR_INTERVAL:
        return None
    low, high = median_interval(samples)
    return _relative((high - low) / 2, samples)


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """Holds the median with 95% confidence; of under 6 samples it is merely the range."""
    ordered = sorted(samples)
    skipped = max(0, math.floor((len(ordered) - 1 - _Z_95 * math.sqrt(len(ordered))) / 2))
    return ordered[skipped], ordered[-1 - skipped]


def spread(samples: Sequence[float]) -> float | None:
    """The interquartile range over the median."""
    if len(samples) < 2:
        return None
    first, _, third = statistics.quantiles(samples, method="inclusive")
    return _relative(third - first, samples)


def loops_per_sample(call_seconds: float, shortest_sample: float, most: int) -> int:
    """How many calls make a sample long enough that reading the clock does not matter."""
    return min(most, max(1, math.ceil(shortest_sample / max(call_seconds, 1e-9))))


def _relative(width: float, samples: Sequence[float]) -> float | None:
    median = statistics.median(samples)
    return width / median if median > 0 else None
