"""Times a case beside a control: fixed work that tells how fast the machine was around each sample.

The control is no case of the workload, so a change that slows every case is not taken for a slow machine.
"""

import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

from farm.settings import Settings
from farm.worker.devices.base import Device, Timer
from farm.worker.sampling import StoppingRule
from farm.worker.timing import Sampler, garbage_collection_paused

# A busy sibling thread slows the control 1.3x to 2x, and a calm core varies it by a few percent.
_CALM = 1.2
_CPU_MATRIX_SIZE, _CPU_PRODUCTS = 60, 4
_GPU_MATRIX_SIZE = 1024
_SCHEDULER_STATISTICS = "/proc/thread-self/schedstat"


class Control:
    """One per process, so that a case measured in a slow spell knows what calm was like."""

    def __init__(self, device: Device) -> None:
        self._timer = device.timer("warm")
        self._quickest_us = math.inf
        self._scheduler: int | None = None
        if device.torch_device.type == "cpu":
            # Vector arithmetic slows down as kernels do, and numpy's does not change with torch.
            # This size stays on one thread, and leaves the case's caches warm.
            block, product = numpy.ones((2, _CPU_MATRIX_SIZE, _CPU_MATRIX_SIZE), numpy.float32)
            self._work: Callable[[], Any] = lambda: [
                numpy.dot(block, block, product) for _ in range(_CPU_PRODUCTS)
            ]
            if os.path.exists(_SCHEDULER_STATISTICS):
                self._scheduler = os.open(_SCHEDULER_STATISTICS, os.O_RDONLY)
        else:
            size = _GPU_MATRIX_SIZE
            matrix = torch.ones(size, size, dtype=torch.float16, device=device.torch_device)
            self._work = lambda: matrix @ matrix

    def time_call(
        self, call: Callable[[], Any], timer: Timer, settings: Settings, *, calm_us: float, patience: float
    ) -> tuple[dict[str, Any], Any]:
        """As `timing.time_call`, but keeps only the samples that the machine did not disturb.

        `calm_us` is the control's time in other processes. After `patience` times --max-time without
        enough calm samples, the least disturbed are kept, and `control_us` says how disturbed they were.
        """
        rule = StoppingRule(
            settings.precision,
            settings.min_time,
            settings.max_time,
            settings.min_samples,
            settings.max_samples,
        )
        controls: list[float] = []
        with garbage_collection_paused():
            started = time.perf_counter()
            sampler = Sampler(call, timer)
            sampler.samples_us.clear()
            after, reason = self._time(), None
            while not reason:
                before = after
                stretch = self._sample(sampler)
                after = self._time()
                controls.append(max(before, after) * stretch)
                self._quickest_us = min(self._quickest_us, controls[-1])
                limit = _CALM * min(self._quickest_us, calm_us)
                kept = [index for index, control in enumerate(controls) if control <= limit]
                elapsed = time.perf_counter() - started
                reason = rule.stop_reason([sampler.samples_us[index] for index in kept], elapsed)
                if not reason and len(controls) >= rule.min_samples and elapsed >= patience * rule.max_time:
                    kept = sorted(sorted(range(len(controls)), key=controls.__getitem__)[: rule.min_samples])
                    reason = "disturbed"
        sampler.samples_us = [sampler.samples_us[index] for index in kept]
        control_us = statistics.median(controls[index] for index in kept)
        return sampler.columns() | {"stop_reason": reason, "control_us": control_us}, sampler.last_result

    def _time(self) -> float:
        self._work()  # the case has pushed it out of the caches
        return self._timer.time(self._work, 1)[0] * 1e6

    def _sample(self, sampler: Sampler) -> float:
        """Takes a sample, and gives the factor by which waiting for a core stretched it."""
        started, waited = time.perf_counter(), self._seconds_waited()
        sampler.sample()
        waited = self._seconds_waited() - waited
        seconds = time.perf_counter() - started
        return seconds / max(seconds - waited, seconds / 100)

    def _seconds_waited(self) -> float:
        return 0.0 if self._scheduler is None else int(os.pread(self._scheduler, 128, 0).split()[1]) / 1e9
