"""Chooses the timer for one kernel on a GPU, so that none of the kernel's work goes uncounted."""

import statistics
from collections.abc import Callable
from typing import Any

from farm.core import timers
from farm.kernels.device import Device
from farm.kernels.timer import CallProfile, CannotBeTimed, Timed, Timer, cannot_capture
from farm.measure.checked_call import CheckedCall

_BLOCKING_TRIES = 7
_BLOCKING_SLACK = 1.25
# Where the profiler has already looked for side streams, only a large gap is worth another timer.
_GAP_AFTER_A_PROFILE_SECONDS = 50e-6
_EMPTY_KERNELS_PER_GAP = 1.5


class TimerChoice:
    """A TimerChoice profiles one call of a kernel, and gives the kernel the timer that --timer asks for.

    Under `events` it gives a wider timer to a kernel whose work the events would miss.
    """

    def __init__(self, device: Device, l2: str, setting: str) -> None:
        self._device, self._l2, self._setting = device, l2, setting
        self.profile: CallProfile | None = None

    def choose(self, checked: CheckedCall) -> None:
        """Makes the profiled call, checks it, and sets `checked.timer`. Raises if that timer cannot serve."""
        if not self._device.has_profiler or checked.kernel.is_interpreted:
            return
        own_timer, checked.timer = checked.timer, _Profiling(self._device, self._keep_profile)
        checked.time(checked.draws.current)
        checked.timer = own_timer
        has_unjoined_work = self.profile is not None and self.profile.has_unjoined_work
        if self._setting == "profiler":
            self.use(checked, timers.PROFILER)
        elif self._setting == "graph":
            if own_timer.name == timers.HOST_CLOCK_WITH_LAUNCH:
                raise CannotBeTimed(cannot_capture("its backend does not launch on torch's stream"))
            if has_unjoined_work:
                raise CannotBeTimed(cannot_capture("it waits for the GPU, or leaves work on another stream"))
            self.use(checked, timers.GRAPH)
        elif has_unjoined_work:
            self.use(checked, timers.HOST_CLOCK_WITH_LAUNCH)

    def use(self, checked: CheckedCall, name: str) -> None:
        """Gives the kernel the timer of that name."""
        if checked.timer.name != name:
            checked.timer = self._device.timer(self._l2, name)

    def widen_if_work_is_missed(self, checked: CheckedCall, seconds: float) -> None:
        """Switches from events to the host's clock if that clock reads much more than the events in every try.

        This finds a side stream where the profiler does not work, and one that the profiled call did not use.
        `seconds` is the kernel's time by the events. They are read again between the tries, so that a machine
        that has become slower since does not look like missed work.
        """
        own_timer = checked.timer
        if own_timer.name not in (timers.EVENTS, timers.EVENTS_WITH_LAUNCH):
            return
        host_clock = self._device.timer(self._l2, timers.HOST_CLOCK_WITH_LAUNCH)
        gap = _GAP_AFTER_A_PROFILE_SECONDS
        if self.profile is None:
            waits = [host_clock.time(self._device.empty_kernel, 1).seconds for _ in range(_BLOCKING_TRIES)]
            gap = _EMPTY_KERNELS_PER_GAP * min(waits)

        def read(timer: Timer) -> float:
            checked.timer = timer
            return checked.time(checked.draws.same()).seconds

        by_events, by_host = [seconds], []
        for _ in range(_BLOCKING_TRIES):
            by_host.append(read(host_clock))
            if min(by_host) > _BLOCKING_SLACK * seconds + gap:
                by_events.append(read(own_timer))
            if min(by_host) <= _BLOCKING_SLACK * statistics.median_high(by_events) + gap:
                checked.timer = own_timer
                return
        checked.timer = host_clock

    def _keep_profile(self, profile: CallProfile | None) -> None:
        self.profile = profile


class _Profiling:
    """This takes the place of a timer, so that the profiled call is checked like any other."""

    name, cache_state, most_loops = timers.PROFILER, "warm", 1

    def __init__(self, device: Device, keep: Callable[[CallProfile | None], None]) -> None:
        self._device, self._keep = device, keep

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        profile, result = self._device.profile(call)
        self._keep(profile)
        return Timed(0.0, result)
