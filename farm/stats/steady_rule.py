"""The stop rule for a kernel that is timed alone: sample until its times are steady and precise."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farm.core.settings import Settings
from farm.stats.rounds import Player, SampleSet
from farm.stats.samples import Sample, times_of, uncertainty

# Times must be steady for this share of `max_time`, which is longer than the 100 ms in which clocks ramp up.
_STEADY_SHARE = 0.6
# Warm-up may last this many times `max_time`, or this many times the sampling itself if that takes longer.
_WARM_UP_BOUND = 4
_BLOCKS, _SMALLEST_BLOCK = 8, 3
_FALL, _RISE = 1.05, 1.1
# A busy sibling thread slows the control by 1.3x to 2x, and a quiet core varies it by a few percent.
_QUIET_FACTOR = 1.2


@dataclass
class SteadyRule:
    """A SteadyRule stops one kernel. While its times are still falling, the earlier samples are warm-up."""

    precision: float
    min_time: float
    max_time: float
    min_samples: int
    max_samples: int
    quiet_control_us: float = math.inf
    """This is the control's best time so far. A sample beside a much slower control does not count."""
    max_time_factor: float = 1.0
    """The rule waits this many times `max_time` for enough samples that count."""
    stops_when_noisy: bool = True
    """If this is true, sampling ends early once the rest of `max_time` cannot bring the median to `precision`."""

    @classmethod
    def of(cls, settings: Settings) -> "SteadyRule":
        """Makes the rule that the user's settings ask for."""
        return cls(
            settings.precision,
            settings.min_time,
            settings.max_time,
            settings.min_samples,
            settings.max_samples,
        )

    @classmethod
    def for_warm_up(cls, seconds: float) -> "SteadyRule":
        """Makes a rule that asks only for steady times, and for no precision."""
        return cls(precision=1.0, min_time=0.0, max_time=seconds, min_samples=1, max_samples=200)

    def start(self, now: float) -> None:
        """Forgets all earlier samples."""
        self._started = self._warm_up_ended = now
        self._fastest_control_us = self.quiet_control_us
        self._deadline: float | None = None

    def end_round(self, running: Mapping[Player, list[Sample]], now: float) -> dict[Player, SampleSet]:
        """Stops the only player if its samples are enough."""
        ((player, samples),) = running.items()
        last = samples[-1]
        if len(samples) == 1:  # The first sample may be a long call that was timed before the rule started.
            self._started = self._warm_up_ended = min(self._started, last.ended - last.us / 1e6)
        self._fastest_control_us = min(self._fastest_control_us, last.control_us or math.inf)
        elapsed = last.ended - self._warm_up_ended
        if elapsed < _STEADY_SHARE * self.max_time:
            return {}
        result = self._judge([sample for sample in samples if sample.ended >= self._warm_up_ended], elapsed)
        return {player: result} if result else {}

    def stop_reason(self, times: Sequence[float], elapsed: float) -> str | None:
        """Returns `converged`, `noisy`, `max_time` or `max_samples`, or None if sampling should go on."""
        if len(times) < self.min_samples:
            return None
        limit = "max_samples" if len(times) >= self.max_samples else None
        limit = "max_time" if elapsed >= self.max_time else limit
        if limit or elapsed >= self.min_time:
            precision = uncertainty(times)
            if precision is not None and precision <= self.precision:
                return "converged"
            if precision is not None and not limit and self._is_out_of_reach(precision, len(times), elapsed):
                return "noisy"
        return limit

    def _is_out_of_reach(self, precision: float, count: int, elapsed: float) -> bool:
        """Says whether all the samples that the limits still allow would leave the interval too wide.

        At best the interval narrows with the square root of their number. A precision of 0 asks for all of them.
        """
        if not (self.stops_when_noisy and self.precision) or elapsed < _STEADY_SHARE * self.max_time:
            return False
        share_taken = max(elapsed / self.max_time, count / self.max_samples)
        return precision * math.sqrt(share_taken) > self.precision

    def _judge(self, samples: list[Sample], elapsed: float) -> SampleSet | None:
        """Takes the samples since the end of warm-up. If they are still falling, it moves that end."""
        slowest_quiet_us = _QUIET_FACTOR * self._fastest_control_us
        quiet = [sample for sample in samples if (sample.control_us or 0.0) <= slowest_quiet_us]
        times = times_of(quiet)
        if not (reason := self.stop_reason(times[-self.max_samples :], elapsed)):
            if len(samples) >= self.min_samples and elapsed >= self.max_time_factor * self.max_time:
                quietest = sorted(samples, key=lambda sample: sample.control_us or 0.0)[: self.min_samples]
                return SampleSet(sorted(quietest, key=lambda sample: sample.ended), "disturbed", False)
            return None
        self._deadline = self._deadline or self._started + _WARM_UP_BOUND * max(self.max_time, elapsed)
        warm_up = _count_warm_up_samples(times)
        if not warm_up or samples[-1].ended >= self._deadline:
            kept = quiet[min(warm_up, len(quiet) - self.min_samples) :]
            return SampleSet(kept[-self.max_samples :], reason, not warm_up and not _has_risen(times))
        self._warm_up_ended = math.nextafter(quiet[warm_up - 1].ended, math.inf)
        return None


def _count_warm_up_samples(times: Sequence[float]) -> int:
    """Counts the first samples that are clearly slower than the last ones."""
    block = max(_SMALLEST_BLOCK, len(times) // _BLOCKS)
    count = 0
    while count + 2 * block <= len(times) and _is_slower(times[count : count + block], times[-block:], _FALL):
        count += block
    return count


def _has_risen(times: Sequence[float]) -> bool:
    half = len(times) // 2
    return half >= _SMALLEST_BLOCK and _is_slower(times[half:], times[:half], _RISE)


def _is_slower(first: Sequence[float], second: Sequence[float], factor: float) -> bool:
    """The medians must differ by the factor, and the middle halves must not overlap, which scatter cannot cause."""
    first_low, first_median, _ = statistics.quantiles(first)
    _, second_median, second_high = statistics.quantiles(second)
    return first_median > factor * second_median and first_low > second_high
