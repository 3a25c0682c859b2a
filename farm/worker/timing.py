"""The sampling loop."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from farm.settings import Settings
from farm.worker.devices.base import Timer
from farm.worker.sampling import StoppingRule, loops_per_sample, spread, uncertainty

WARM_UP_SECONDS = 0.005
_SHORTEST_SAMPLE_SECONDS = 200e-6


class Sampler:
    """Collects samples of one call. Making one warms the call up."""

    def __init__(self, call: Callable[[], Any], timer: Timer) -> None:
        self._call = call
        self._timer = timer
        self.samples_us: list[float] = []
        self.last_result: Any = None
        self.loops = 1
        started = time.perf_counter()
        self.sample()
        if time.perf_counter() - started >= WARM_UP_SECONDS:
            return  # the checked calls have warmed up an op this long, so its first sample counts
        while time.perf_counter() - started < WARM_UP_SECONDS:
            self.sample()
        self.loops = loops_per_sample(min(self.samples_us) / 1e6, _SHORTEST_SAMPLE_SECONDS, timer.most_loops)
        self.samples_us.clear()

    def sample(self) -> None:
        self.last_result = None  # frees the output, so that every call finds the same memory
        seconds, self.last_result = self._timer.time(self._call, self.loops)
        self.samples_us.append(seconds * 1e6 / self.loops)

    def columns(self) -> dict[str, Any]:
        return {
            "median_us": statistics.median(self.samples_us),
            "min_us": min(self.samples_us),
            "spread": spread(self.samples_us),
            "uncertainty": uncertainty(self.samples_us),
            "samples_us": self.samples_us,
            "loops": self.loops,
            "timer": self._timer.name,
            "cache_state": self._timer.cache_state,
        }


def time_call(call: Callable[[], Any], timer: Timer, settings: Settings) -> tuple[dict[str, Any], Any]:
    """The timing columns of a row, and what the last timed call returned."""
    rule = StoppingRule(
        settings.precision, settings.min_time, settings.max_time, settings.min_samples, settings.max_samples
    )
    with garbage_collection_paused():
        started = time.perf_counter()
        sampler = Sampler(call, timer)
        while not (reason := rule.stop_reason(sampler.samples_us, time.perf_counter() - started)):
            sampler.sample()
    return sampler.columns() | {"stop_reason": reason}, sampler.last_result


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
