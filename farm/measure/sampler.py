"""Takes the samples of one kernel. Every command's times come from here."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from farm.core.settings import Settings
from farm.kernels.clocks import perf_counter
from farm.kernels.device import Sensors, no_sensors
from farm.kernels.timer import CallProfile
from farm.measure.audit import Audit
from farm.measure.checked_call import CheckedCall, Timing
from farm.measure.failures import figure_columns
from farm.measure.timer_choice import TimerChoice
from farm.stats.sampling import (
    Collected,
    Sample,
    StoppingRule,
    collect,
    loops_per_sample,
    spread,
    uncertainty,
)

CALIBRATION_SECONDS = 0.005
_SHORTEST_SAMPLE_SECONDS = 200e-6
_COOLING_SECONDS = 0.01
_LONG_CALL_SECONDS = 0.02  # beside this, caches that were cooled do not matter
# A race on a stale buffer shows only when the values change. For shorter calls than this, they do so often.
_SHORT_CALL_SECONDS = 0.003
_SECONDS_PER_DRAW = 0.002
_SWAPS_PER_DRAW = 10  # in time. Copying large inputs slows the next six calls, which must stay a minority.
_ON_NEW_VALUES = "timed on new values for every call, since it is faster on values that it has seen"


class Sampler:
    """Making one times and checks a call. Every method that calls the kernel may raise `Mismatch`."""

    def __init__(
        self,
        checked: CheckedCall,
        sensors: Sensors = no_sensors,
        patience: float = 0.0,
        timer_choice: TimerChoice | None = None,
        *,
        trusts_rivals: bool = False,
    ) -> None:
        """A throttled sample is set aside and taken again, for up to `patience` seconds in all.

        Without a `timer_choice`, the kernel keeps the timer that it has.
        """
        self.checked, self._sensors, self._patience = checked, sensors, patience
        self._timer_choice = timer_choice
        self._audit = Audit(checked, trusts_rivals=trusts_rivals)
        self._random = random.Random()
        self._throttled = self._failed_audits = 0
        self._is_calibrated = False
        self._seconds_on_draw = 0.0
        self.loops = 1
        first = self._audit.time_first(checked.draws.main)
        self._shortest = first.seconds
        self._unused = [self._sample_of(first)] if first.seconds >= _LONG_CALL_SECONDS else []
        self._timer_of_samples = checked.timer.name
        if timer_choice:
            timer_choice.choose(checked)
            self._notice_new_timer()
        self._calibrate()

    @property
    def profile(self) -> CallProfile | None:
        """What the device's profiler saw of one call."""
        return self._timer_choice.profile if self._timer_choice else None

    def use_timer(self, name: str) -> None:
        """Switches to the timer that a rival needs. The caller must drop the samples that it has."""
        assert self._timer_choice
        self._timer_choice.use(self.checked, name)
        self._notice_new_timer()

    def sample(self, *, is_cold: bool = False) -> Sample:
        """`is_cold` says that something else has run since the last one."""
        while (sample := self._take(is_cold)).is_throttled:
            self._throttled += 1
            if self._patience <= 0:
                break
            self._patience -= sample.us * self.loops / 1e6 + _COOLING_SECONDS
            time.sleep(_COOLING_SECONDS)
        return self.sample() if self._calibrate() else sample

    def collect(
        self, rule: StoppingRule, around: Callable[[Callable[[], Sample]], Callable[[], Sample]] | None = None
    ) -> Collected:
        """Samples until the rule is met. `around` adds to each sample."""
        started = perf_counter()
        unused, self._unused = [each for each in self._unused if not (around or each.is_throttled)], []
        for each in unused:
            each.ended, started = started, started - each.us / 1e6
        take = around(self.sample) if around else self.sample
        return collect(lambda: unused.pop() if unused else take(), rule, started)

    def stands_by(self, samples: Sequence[Sample]) -> bool:
        """Whether these are the kernel's true times. If not, take them again: it then samples more warily."""
        seconds = statistics.median(each.us for each in samples) / 1e6
        if self._timer_choice:
            launch_seconds = (_median_of(samples, "launch_us") or 0.0) / 1e6
            self._timer_choice.widen_if_work_is_missed(self.checked, seconds + launch_seconds)
        if self._notice_new_timer():
            return False
        holds = self._is_on_new_values or self._audit.holds(seconds)
        self.checked.check_inputs()
        self._failed_audits += not holds
        self.loops = 1 if self._is_on_new_values else self.loops
        return holds and not self._notice_new_timer()

    @property
    def _is_on_new_values(self) -> bool:
        return self._failed_audits > 1  # once, the machine may have slowed down just then

    def _notice_new_timer(self) -> bool:
        """Returns True if the timer has changed since the last look, so that earlier samples do not count."""
        if self.checked.timer.name == self._timer_of_samples:
            return False
        self._timer_of_samples, self._unused = self.checked.timer.name, []
        self._audit.forget_times()
        return True

    def _calibrate(self) -> bool:
        """Chooses the calls per sample, as soon as a call has been short. Says whether it did so now."""
        if self._is_calibrated or self._shortest >= CALIBRATION_SECONDS:
            return False
        self._is_calibrated = True
        self._shortest = min(self._shortest, self._audit.time_first(self.checked.draws.second).seconds)
        deadline, most = perf_counter() + CALIBRATION_SECONDS, self.checked.timer.most_loops
        while most > 1 and not self._is_on_new_values and perf_counter() < deadline:
            self._take(False)
            self.loops = loops_per_sample(self._shortest, _SHORTEST_SAMPLE_SECONDS, most)
        return True

    def _take(self, is_cold: bool) -> Sample:
        if self._is_on_new_values:
            return self._sample_of(self._audit.time_new())
        checked, draws = self.checked, self.checked.draws
        is_short = self._is_calibrated and self._shortest < _SHORT_CALL_SECONDS
        draw = draws.usual()
        if is_short and self._seconds_on_draw >= max(_SECONDS_PER_DRAW, _SWAPS_PER_DRAW * draws.swap_seconds):
            draw, self._seconds_on_draw = draws.other(), 0.0
        is_long = self._shortest >= _LONG_CALL_SECONDS
        if not is_long and (is_cold or draw is not draws.current or draw is not checked.last):
            checked.time(draw)  # not counted: it pays for the cold caches
        # The number varies, so that a kernel cannot tell which call of a loop is the checked one.
        most = min(self.loops + self.loops // 2, checked.timer.most_loops)
        loops = self._random.randint(min(self.loops - self.loops // 2, most), most)
        timing = checked.time(draw, loops, rewarms=self.loops > 1 or (checked.was_judged and not is_long))
        self._seconds_on_draw += timing.seconds * loops
        self._shortest = min(self._shortest, timing.seconds)
        return self._sample_of(timing)

    def _sample_of(self, timing: Timing) -> Sample:
        clock_mhz, is_throttled = self._sensors()
        return Sample(
            us=timing.seconds * 1e6,
            ended=perf_counter(),
            launch_us=timing.launch_seconds and timing.launch_seconds * 1e6,
            clock_mhz=clock_mhz,
            is_throttled=is_throttled,
        )

    def columns(self, samples: Sequence[Sample], reason: str, is_steady: bool | None) -> dict[str, Any]:
        """What a row that reports these samples says of its times and checks."""
        assert self.checked.verdict
        (method, figures), timer = self.checked.verdict, self.checked.timer
        times = [each.us for each in samples]
        is_throttled = 4 * sum(each.is_throttled for each in samples) > len(samples)
        return {
            "median_us": statistics.median(times),
            "min_us": min(times),
            "spread": spread(times),
            "uncertainty": uncertainty(times),
            "samples_us": times,
            "loops": self.loops,
            "timer": timer.name,
            "kernels": list(self.profile.kernels) if self.profile else None,
            "cache_state": timer.cache_state,
            "stop_reason": reason,
            "steady": False if is_throttled else is_steady,
            "throttled_samples": None if self._sensors is no_sensors else self._throttled,
            **{name: _median_of(samples, name) for name in ("control_us", "launch_us", "clock_mhz")},
            "check": method,
            "checked_calls": self.checked.checked_calls,
            **figure_columns(figures),
            "message": _ON_NEW_VALUES if self._is_on_new_values else None,
        }


def _median_of(samples: Sequence[Sample], name: str) -> float | None:
    values = [value for each in samples if (value := getattr(each, name)) is not None]
    return statistics.median(values) if values else None


def stopping_rule(settings: Settings) -> StoppingRule:
    return StoppingRule(
        settings.precision, settings.min_time, settings.max_time, settings.min_samples, settings.max_samples
    )


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
