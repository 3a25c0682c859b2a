"""These checks show that a device's timers tell the time.

Other load can only make a call slower, so every comparison is between shortest times. One that fails is
repeated with the shortest times so far. Noise then fades, while a wrong timer stays wrong.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from farm.core import timers
from farm.core.formatting import duration
from farm.core.jobs import CaseJob, Job
from farm.core.status import OK
from farm.core.tasks import Measure, ReadWallClock
from farm.self_test.steps import (
    CheckFailed,
    Steps,
    expect_status,
    make_job,
    run_expecting,
    shortest_us,
    square_product,
)

_SIZES = (128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096)
_REPEATS = 4
_ATTEMPTS = 8
_WALL_CLOCK = "wall clock"


class Bounds(NamedTuple):
    """These say how closely a type of device is held to the truth."""

    least_us: float
    """The timed product takes at least this long, so that launching it and waiting for it hardly count."""
    disagreement: float
    """Two readings of the same work may differ by this factor."""
    slowdown: float
    """A device may be this many times slower than others of its kind."""


# A CPU's product is short, so that some calls fit between two interruptions of a busy core.
CPU_BOUNDS = Bounds(least_us=100, disagreement=1.5, slowdown=2.0)
GPU_BOUNDS = Bounds(least_us=1000, disagreement=1.3, slowdown=1.2)
CPU_TIMERS = {"events": timers.HOST_CLOCK}
GPU_TIMERS = {"events": timers.EVENTS, "graph": timers.GRAPH, "profiler": timers.PROFILER}
"""By the value of --timer, this is what the column `timer` must say."""


def make_product_job(size: int, timer: str = "events", times: int = 1, stream: str = "own") -> CaseJob:
    """Makes the job that checks and times a float32 product, which is computed `times` times in each call."""
    task = Measure(timer=timer)
    return make_job(square_product(size), "self_test_repeated", task, times=times, stream=stream)


class TimerChecks:
    """The timer checks of one slot share a product of a size that suits the device."""

    def __init__(self, *, is_gpu: bool) -> None:
        self._bounds, self._timers = (GPU_BOUNDS, GPU_TIMERS) if is_gpu else (CPU_BOUNDS, CPU_TIMERS)
        self.size = 0
        """This is the size of the product, or 0 until one has been chosen."""
        self._shortest_us: dict[tuple[str, int], float] = {}

    def check_timer(self, timer: str) -> Steps[str]:
        """The timer must agree with the wall clock, and read four times as much for four times the work."""

        def measure() -> Steps[None]:
            yield from self._read_wall_clock()
            yield from self._read_timer(timer, 1)
            yield from self._read_timer(timer, _REPEATS)

        def judge() -> tuple[bool, str]:
            wall, once, repeated = (
                self._shortest_us[key] for key in ((_WALL_CLOCK, 1), (timer, 1), (timer, _REPEATS))
            )
            seen = (
                f"{duration(once)} against {duration(wall)} by the wall clock, "
                f"and {duration(repeated)} for {_REPEATS} times the work"
            )
            return self._agree(once, wall) and self._agree(repeated, _REPEATS * once), seen

        return (yield from _retry(measure, judge))

    def check_agreement(self) -> Steps[str]:
        """The timers must agree with each other."""

        def measure() -> Steps[None]:
            for timer in self._timers:
                yield from self._read_timer(timer, _REPEATS)

        def judge() -> tuple[bool, str]:
            readings = {timer: self._shortest_us[timer, _REPEATS] for timer in self._timers}
            seen = ", ".join(f"{timer} {duration(reading)}" for timer, reading in readings.items())
            return self._agree(*readings.values()), seen

        return (yield from _retry(measure, judge))

    def check_side_stream(self) -> Steps[str]:
        """Work that a kernel leaves on a side stream must be in its time."""
        readings: list[float] = []

        def measure() -> Steps[None]:
            yield from self._read_wall_clock()
            row = yield from run_expecting(OK, make_product_job(self.size, times=_REPEATS, stream="side"))
            readings.append(shortest_us(row))

        def judge() -> tuple[bool, str]:
            wall = _REPEATS * self._shortest_us[_WALL_CLOCK, 1]
            seen = f"{duration(min(readings))} against {duration(wall)} by the wall clock"
            return self._agree(min(readings), wall), seen

        return (yield from _retry(measure, judge))

    def _read_wall_clock(self) -> Steps[None]:
        task = ReadWallClock(sizes=(self.size,) if self.size else _SIZES, least_us=self._bounds.least_us)
        row, value = yield Job(id="reading the wall clock", task=task)
        expect_status(OK, row)
        self.size, wall_clock_us = value
        self._keep_shortest((_WALL_CLOCK, 1), wall_clock_us)

    def _read_timer(self, timer: str, times: int) -> Steps[None]:
        """A row that fell back to another timer says nothing of this one, so it is measured again."""
        if not self.size:
            yield from self._read_wall_clock()
        for _ in range(_ATTEMPTS):
            row = yield from run_expecting(OK, make_product_job(self.size, timer, times))
            if row["timer"] == self._timers[timer]:
                self._keep_shortest((timer, times), shortest_us(row))
                return
        raise CheckFailed(f"a plain product was timed by {row['timer']}, and not by {self._timers[timer]}")

    def _keep_shortest(self, key: tuple[str, int], microseconds: float) -> None:
        self._shortest_us[key] = min(microseconds, self._shortest_us.get(key, math.inf))

    def _agree(self, *readings: float) -> bool:
        return 0 < max(readings) <= self._bounds.disagreement * min(readings)


def _retry(measure: Callable[[], Steps[None]], judge: Callable[[], tuple[bool, str]]) -> Steps[str]:
    for _ in range(_ATTEMPTS):
        yield from measure()
        passed, seen = judge()
        if passed:
            return seen
    raise CheckFailed(seen)
