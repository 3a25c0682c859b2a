"""The sampling loop: when times are steady, when to stop, and what the samples say. It knows no device."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Under 6 samples, even the whole range holds the median with less than 95% confidence.
_FEWEST_FOR_INTERVAL = 6
_Z_95 = 1.96
# Times must hold for this share of `max_time`, which is longer than the 100 ms in which clocks ramp up.
_STEADY_SHARE = 0.6
_WARM_UP_BOUND = 4  # times `max_time`, or times the sampling itself where that takes longer
_BLOCKS, _SMALLEST_BLOCK = 8, 3
_FALL, _RISE = 1.05, 1.1
# A busy sibling thread slows the control 1.3x to 2x, and a calm core varies it by a few percent.
_CALM = 1.2


@dataclass(slots=True, kw_only=True)
class Sample:
    us: float
    ended: float
    """When, in seconds."""
    control_us: float | None = None
    launch_us: float | None = None
    clock_mhz: float | None = None
    is_throttled: bool = False


class Collected(NamedTuple):
    samples: list[Sample]
    reason: str
    is_steady: bool


@dataclass(frozen=True)
class StoppingRule:
    precision: float
    min_time: float
    max_time: float
    min_samples: int
    max_samples: int
    calm_us: float = math.inf
    """The control's best time so far. A sample beside a much slower one does not count."""
    patience: float = 1.0
    """How many times `max_time` to wait for enough samples that do."""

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


def collect(take: Callable[[], Sample], rule: StoppingRule, started: float) -> Collected:
    """Samples until the rule is met. While times are still falling, what came before is warm-up."""
    samples: list[Sample] = []
    quickest, since, deadline = rule.calm_us, started, None
    while True:
        samples.append(last := take())
        quickest, elapsed = min(quickest, last.control_us or math.inf), last.ended - since
        if elapsed < _STEADY_SHARE * rule.max_time:
            continue
        calm = [each for each in samples if (each.control_us or 0.0) <= _CALM * quickest]
        times = [each.us for each in calm]
        if not (reason := rule.stop_reason(times[-rule.max_samples :], elapsed)):
            if len(samples) >= rule.min_samples and elapsed >= rule.patience * rule.max_time:
                calmest = sorted(samples, key=lambda each: each.control_us or 0.0)[: rule.min_samples]
                return Collected(sorted(calmest, key=lambda each: each.ended), "disturbed", False)
            continue
        deadline = deadline or started + _WARM_UP_BOUND * max(rule.max_time, elapsed)
        warm_up = warm_up_length(times)
        if not warm_up or last.ended >= deadline:
            kept = calm[min(warm_up, len(calm) - rule.min_samples) :]
            return Collected(kept[-rule.max_samples :], reason, not warm_up and not has_risen(times))
        since = calm[warm_up - 1].ended
        samples = [each for each in samples if each.ended > since]


def warm_up_length(times: Sequence[float]) -> int:
    """How many of the first samples are clearly slower than the last."""
    block = max(_SMALLEST_BLOCK, len(times) // _BLOCKS)
    length = 0
    while length + 2 * block <= len(times) and _is_slower(
        times[length : length + block], times[-block:], _FALL
    ):
        length += block
    return length


def has_risen(times: Sequence[float]) -> bool:
    half = len(times) // 2
    return half >= _SMALLEST_BLOCK and _is_slower(times[half:], times[:half], _RISE)


def _is_slower(first: Sequence[float], second: Sequence[float], factor: float) -> bool:
    """By that factor in the median, and with the middle halves apart, which scatter alone does not give."""
    (low, middle, _), (_, level, high) = (statistics.quantiles(each) for each in (first, second))
    return middle > factor * level and low > high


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
