"""Takes the samples of one call."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from farm.core.settings import Settings
from farm.kernels.device import Sensors, Timer, no_sensors
from farm.stats.sampling import Sample, StoppingRule, loops_per_sample, spread, uncertainty

CALIBRATION_SECONDS = 0.005
_SHORTEST_SAMPLE_SECONDS = 200e-6
_COOLING_SECONDS = 0.01


class Sampler:
    def __init__(
        self, call: Callable[[], Any], timer: Timer, sensors: Sensors = no_sensors, patience: float = 0.0
    ) -> None:
        """A throttled sample is set aside and taken again, for up to `patience` seconds in all."""
        self._call, self._timer, self._sensors, self._patience = call, timer, sensors, patience
        self._throttled = 0
        self._is_calibrated = False
        self.last_result: Any = None
        self.loops = 1

    def sample(self) -> Sample:
        sample = self._unthrottled()
        if not self._is_calibrated:
            self._is_calibrated = True
            if sample.us < 1e6 * CALIBRATION_SECONDS and self._timer.most_loops > 1:
                self._choose_loops()
                return self._unthrottled()
        return sample

    def _choose_loops(self) -> None:
        deadline, shortest = time.perf_counter() + CALIBRATION_SECONDS, self._take().us
        while time.perf_counter() < deadline:
            shortest = min(shortest, self._take().us)
        self.loops = loops_per_sample(shortest / 1e6, _SHORTEST_SAMPLE_SECONDS, self._timer.most_loops)

    def _unthrottled(self) -> Sample:
        while (sample := self._take()).is_throttled:
            self._throttled += 1
            if self._patience <= 0:
                break
            self._patience -= sample.us * self.loops / 1e6 + _COOLING_SECONDS
            time.sleep(_COOLING_SECONDS)
        return sample

    def _take(self) -> Sample:
        self.last_result = None  # frees the output, so that every call finds the same memory
        seconds, self.last_result = self._timer.time(self._call, self.loops)
        launch = self._timer.launch_seconds
        clock_mhz, is_throttled = self._sensors()
        return Sample(
            us=seconds * 1e6 / self.loops,
            ended=time.perf_counter(),
            launch_us=launch and launch * 1e6 / self.loops,
            clock_mhz=clock_mhz,
            is_throttled=is_throttled,
        )

    def columns(self, samples: Sequence[Sample], reason: str, is_steady: bool | None) -> dict[str, Any]:
        """The timing columns of a row that reports these samples."""
        times = [each.us for each in samples]
        is_throttled = 4 * sum(each.is_throttled for each in samples) > len(samples)
        return {
            "median_us": statistics.median(times),
            "min_us": min(times),
            "spread": spread(times),
            "uncertainty": uncertainty(times),
            "samples_us": times,
            "loops": self.loops,
            "timer": self._timer.name,
            "cache_state": self._timer.cache_state,
            "stop_reason": reason,
            "steady": False if is_throttled else is_steady,
            "throttled_samples": None if self._sensors is no_sensors else self._throttled,
            **{name: _median_of(samples, name) for name in ("control_us", "launch_us", "clock_mhz")},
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
