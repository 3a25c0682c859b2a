"""Times a control around each sample: fixed work that tells how fast the machine was.

The control is no case of the workload, so a change that slows every case is not taken for a slow machine.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import torch

from farm.kernels.clocks import perf_counter
from farm.kernels.device import Device
from farm.stats.samples import Sample

_CPU_MATRIX_SIZE, _CPU_PRODUCTS = 60, 4
_GPU_MATRIX_SIZE = 1024
_SCHEDULER_STATISTICS = "/proc/thread-self/schedstat"


class Control:
    """A Control times its fixed work, and remembers the best time that it has seen."""

    def __init__(self, device: Device) -> None:
        self._timer = device.timer("warm")
        self.fastest_us = math.inf
        self._scheduler: int | None = None
        if device.torch_device.type == "cpu":
            import numpy  # A side's own Python environment may lack numpy, but a pair needs no control.

            # A busy machine slows down vector arithmetic as it does kernels, and numpy's speed does not depend on
            # torch's version. A product of this size stays on one thread, and leaves the case's caches warm.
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

    def around(self, take: Callable[[], Sample]) -> Callable[[], Sample]:
        """Wraps `take`, so that each sample carries the slower of the control's times before and after it."""
        after = self._time()

        def take_with_control() -> Sample:
            nonlocal after
            started, waited = perf_counter(), self._seconds_waited()
            sample = take()
            waited, seconds = self._seconds_waited() - waited, perf_counter() - started
            # Waiting for a free core has made the sample longer by this factor.
            stretch = seconds / max(seconds - waited, seconds / 100)
            before, after = after, self._time()
            sample.control_us = max(before, after) * stretch
            self.fastest_us = min(self.fastest_us, sample.control_us)
            return sample

        return take_with_control

    def _time(self) -> float:
        self._work()  # The case has pushed the control's data out of the caches.
        return self._timer.time(self._work, 1).seconds * 1e6

    def _seconds_waited(self) -> float:
        return 0.0 if self._scheduler is None else int(os.pread(self._scheduler, 128, 0).split()[1]) / 1e9


@functools.cache
def control_for(device: Device) -> Control:
    """Returns this process's one control, so that a case in a slow period knows how fast the quiet machine was."""
    return Control(device)
