"""Takes the samples of one kernel. It chooses each sample's input values and number of calls."""

import random
import statistics
import time
from collections.abc import Iterable, Sequence

from farm.core.rows import Row
from farm.core.timers import HOST_CLOCK
from farm.kernels.clocks import perf_counter
from farm.kernels.device import Sensors, no_sensors
from farm.kernels.timer import CallProfile
from farm.measure.audit import Audit
from farm.measure.checked_call import CheckedCall, Timing
from farm.measure.contestant import Part
from farm.measure.draws import Draw
from farm.measure.failures import figure_columns
from farm.measure.lead_in import LeadIn
from farm.measure.timer_choice import TimerChoice
from farm.stats.rounds import SampleSet
from farm.stats.samples import Sample, loops_per_sample, spread, times_of, uncertainty
from farm.stats.stalls import retake_if_stalled

CALIBRATION_SECONDS = 0.005
"""Calls that are shorter than this are repeated for this long, to choose the number of calls in a sample."""
_SHORTEST_SAMPLE_SECONDS = 200e-6
_COOLING_SECONDS = 0.01
_LONG_CALL_SECONDS = 0.02  # For a call that is longer than this, the state of the caches does not matter.
# A kernel that reads a stale buffer is wrong only when the values change. So calls that are shorter than this
# alternate between two sets of values. They stay on one set for `_SECONDS_PER_DRAW`, or for
# `_LOAD_TIMES_PER_DRAW` times as long as loading the values takes, whichever is longer.
_SHORT_CALL_SECONDS = 0.003
_SECONDS_PER_DRAW = 0.002
_LOAD_TIMES_PER_DRAW = 10  # Loading large inputs slows down the next six calls, which must stay a minority.
_MOST_THROTTLED_SHARE = 0.25
# Lead-ins take time from the checks. That time is made up, until this many calls have been checked.
_ENOUGH_CHECKED_CALLS = 60
_ON_NEW_VALUES = "timed on new values for every call, since it seemed faster on values that it had seen"


class Sampler:
    """A Sampler gives checked samples of one kernel. Making one already times and checks the first calls.

    Every method that calls the kernel raises `Mismatch` if the kernel is wrong.
    """

    def __init__(
        self,
        checked: CheckedCall,
        sensors: Sensors = no_sensors,
        throttle_wait_seconds: float = 0.0,
        timer_choice: TimerChoice | None = None,
        *,
        shares_audit_inputs: bool = False,
        part: Part | None = None,
    ) -> None:
        """A throttled sample is set aside and taken again, for up to `throttle_wait_seconds` in all.

        Without a `timer_choice`, the kernel keeps the timer that it has.
        """
        self.checked, self._sensors, self._timer_choice = checked, sensors, timer_choice
        self._throttle_wait_seconds = throttle_wait_seconds
        self._audit = Audit(checked, shares_inputs=shares_audit_inputs)
        self._is_in_verdict, self._is_audited = part is not None, part is not Part.REFERENCE
        self._random = random.Random()
        self._throttled_samples = self._failed_audits = 0
        self._is_calibrated = False
        self._seconds_on_draw = self._seconds_on_lead_ins = 0.0
        self._lead_in = LeadIn(checked.draws.inputs.signature, wakes_core=self._is_in_verdict)
        self.loops = 1
        """A sample has about this many calls."""
        first = self._audit.time_first_call_on(checked.draws.main)
        self._shortest_seconds = first.seconds
        # A long call is too costly to waste, so it also serves as the first sample.
        self._first_sample = self._make_sample(first) if self._is_indifferent_to_checks() else None
        self._timer_of_samples = checked.timer.name
        if timer_choice:
            timer_choice.choose(checked)
            self._notice_new_timer()
        self._calibrate()

    @property
    def profile(self) -> CallProfile | None:
        """This is what the device's profiler saw of one call."""
        return self._timer_choice.profile if self._timer_choice else None

    def use_timer(self, name: str) -> None:
        """Switches to the timer that a rival needs. The caller must drop the samples that it has."""
        assert self._timer_choice
        self._timer_choice.use(self.checked, name)
        self._notice_new_timer()

    def discard_first_sample(self) -> None:
        """Makes sure that the next sample is a new call, and not the one that was timed at the start."""
        self._first_sample = None

    def sample(self, *, after_other_work: bool = False) -> Sample:
        """Returns the next sample. `after_other_work` says that a rival has run since the last one."""
        first, self._first_sample = self._first_sample, None
        if first and not first.is_throttled and not after_other_work:
            first.ended = perf_counter()
            return first
        while (sample := self._take(after_other_work)).is_throttled:
            self._throttled_samples += 1
            if self._throttle_wait_seconds <= 0:
                break
            self._throttle_wait_seconds -= sample.us * self.loops / 1e6 + _COOLING_SECONDS
            time.sleep(_COOLING_SECONDS)
        # If the kernel has only now turned out to be short, this sample had too few calls and is taken again.
        if self._calibrate():
            return self.sample(after_other_work=after_other_work)
        return retake_if_stalled(sample, lambda: self._take(False)) if after_other_work else sample

    def audit_samples(self, samples: Sequence[Sample]) -> bool:
        """Audits the samples. Returns False if they do not show the kernel's true cost.

        The caller must then sample again. The new samples use a wider timer if the old one missed some work.
        After a second failed audit, they use new values for every call.
        """
        seconds = statistics.median(times_of(samples)) / 1e6
        if self._timer_choice:
            launch_seconds = (_median_if_any(sample.launch_us for sample in samples) or 0.0) / 1e6
            self._timer_choice.widen_if_work_is_missed(self.checked, seconds + launch_seconds)
        if self._notice_new_timer():
            return False
        if not self._is_audited:
            return True
        is_confirmed = self._uses_new_values or self._audit.confirms(seconds)
        self._make_up_for_lead_ins()
        self.checked.check_inputs()
        if not is_confirmed:
            self._failed_audits += 1
        if self._uses_new_values:
            self.loops, self.checked.draws.are_renewed_for_a_kernel = 1, True
        return is_confirmed and not self._notice_new_timer()

    def columns(self, sample_set: SampleSet) -> Row:
        """Returns the columns that describe these samples and their checks."""
        assert self.checked.acceptance
        samples, timer, times = sample_set.samples, self.checked.timer, times_of(sample_set.samples)
        was_throttled = sum(sample.is_throttled for sample in samples) > _MOST_THROTTLED_SHARE * len(samples)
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
            "stop_reason": sample_set.stop_reason,
            "steady": False if was_throttled else sample_set.is_steady,
            "throttled_samples": None if self._sensors is no_sensors else self._throttled_samples,
            "control_us": _median_if_any(sample.control_us for sample in samples),
            "launch_us": _median_if_any(sample.launch_us for sample in samples),
            "clock_mhz": _median_if_any(sample.clock_mhz for sample in samples),
            "check": self.checked.acceptance.method,
            "checked_calls": self.checked.checked_calls,
            "message": _ON_NEW_VALUES if self._uses_new_values else None,
            **figure_columns(self.checked.acceptance.figures),
        }

    @property
    def _uses_new_values(self) -> bool:
        if not self._is_audited:
            return self.checked.draws.are_renewed_for_a_kernel
        return (
            self._failed_audits > 1
        )  # One failure proves little, since the machine may have slowed down just then.

    def _notice_new_timer(self) -> bool:
        """Returns True if the timer has changed since the last look, so that earlier samples do not count."""
        if self.checked.timer.name == self._timer_of_samples:
            return False
        self._timer_of_samples, self._first_sample = self.checked.timer.name, None
        self._audit.forget_times()
        return True

    def _calibrate(self) -> bool:
        """Chooses the number of calls in a sample, once a call has taken less than `CALIBRATION_SECONDS`.

        Returns True if it did so now.
        """
        if self._is_calibrated or self._shortest_seconds >= CALIBRATION_SECONDS:
            return False
        self._is_calibrated = True
        second = self._audit.time_first_call_on(self.checked.draws.second)
        self._shortest_seconds = min(self._shortest_seconds, second.seconds)
        deadline, most_loops = perf_counter() + CALIBRATION_SECONDS, self.checked.timer.most_loops
        while most_loops > 1 and not self._uses_new_values and perf_counter() < deadline:
            self._take(after_other_work=False)
            self.loops = loops_per_sample(self._shortest_seconds, _SHORTEST_SAMPLE_SECONDS, most_loops)
        return True

    def _take(self, after_other_work: bool) -> Sample:
        if self._uses_new_values:
            return self._make_sample(self._audit.time_on_new_values())
        checked, draw = self.checked, self._choose_draw()
        is_long = self._shortest_seconds >= _LONG_CALL_SECONDS
        has_other_values = draw is not checked.draws.current or draw is not checked.last_draw
        lead_in = self._choose_lead_in()
        is_cold = after_other_work and not (self._is_in_verdict and lead_in > 1)
        if not is_long and (is_cold or has_other_values):
            checked.time(draw)  # This call finds the caches cold. It is checked, but its time does not count.
        if self._is_in_verdict and self._is_calibrated:
            # A stall can mislead the calibration, and a sample with fewer calls than its rival's reads slower.
            self.loops = loops_per_sample(
                self._shortest_seconds, _SHORTEST_SAMPLE_SECONDS, checked.timer.most_loops
            )
        loops = self._choose_loops()
        # The check of the previous sample has disturbed the caches, which a very short call would notice.
        warms_caches = self.loops > 1 or (checked.last_was_compared and not self._is_indifferent_to_checks())
        timing = checked.time(draw, loops, warms_caches=warms_caches, lead_in=lead_in)
        self._seconds_on_draw += timing.seconds * loops
        self._seconds_on_lead_ins += timing.seconds * max(lead_in - warms_caches, 0)
        self._shortest_seconds = min(self._shortest_seconds, timing.seconds)
        return self._make_sample(timing)

    def _is_indifferent_to_checks(self) -> bool:
        """Says whether a call takes as long right after a comparison with the reference as at any other time."""
        seconds = self._shortest_seconds
        is_compute_bound = seconds >= CALIBRATION_SECONDS and not self._lead_in.calls(
            seconds, self.checked.timer
        )
        return seconds >= _LONG_CALL_SECONDS or (is_compute_bound and self.checked.timer.name == HOST_CLOCK)

    def _choose_lead_in(self) -> int:
        """The number varies, so that a fault which comes at regular intervals cannot always miss the checked call."""
        calls = self._lead_in.calls(self._shortest_seconds, self.checked.timer)
        return calls and calls + self._random.getrandbits(1)

    def _make_up_for_lead_ins(self) -> None:
        """Checks further calls for as long as the lead-ins took, so that they do not help a rare fault to pass."""
        deadline, self._seconds_on_lead_ins = perf_counter() + self._seconds_on_lead_ins, 0.0
        while self.checked.checked_calls < _ENOUGH_CHECKED_CALLS and perf_counter() < deadline:
            self._seconds_on_draw += self.checked.time(self._choose_draw()).seconds

    def _choose_draw(self) -> Draw:
        draws = self.checked.draws
        is_short = self._is_calibrated and self._shortest_seconds < _SHORT_CALL_SECONDS
        if is_short and self._seconds_on_draw >= max(
            _SECONDS_PER_DRAW, _LOAD_TIMES_PER_DRAW * draws.load_seconds
        ):
            self._seconds_on_draw = 0.0
            return draws.other()
        return draws.same()

    def _choose_loops(self) -> int:
        """The number varies by up to a half, so that a kernel cannot tell which call of a loop is the checked one."""
        most = min(self.loops + self.loops // 2, self.checked.timer.most_loops)
        return self._random.randint(min(self.loops - self.loops // 2, most), most)

    def _make_sample(self, timing: Timing) -> Sample:
        clock_mhz, is_throttled = self._sensors()
        return Sample(
            us=timing.seconds * 1e6,
            ended=perf_counter(),
            launch_us=timing.launch_seconds and timing.launch_seconds * 1e6,
            clock_mhz=clock_mhz,
            is_throttled=is_throttled,
            waited_us=timing.waited_seconds * 1e6,
        )


def _median_if_any(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
