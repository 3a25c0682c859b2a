"""Counts finished jobs, and estimates the time left."""

import time
from collections.abc import Sequence

from farm.jobs import Job
from farm.progress import Progress
from farm.status import FAILURES


class Tally:
    def __init__(self) -> None:
        self._total = self._done = self._failed = 0
        self._cost_left = self._cost_done = 0.0
        self._started: float | None = None

    @property
    def left(self) -> int:
        return self._total - self._done

    def expect(self, missing: Sequence[Job], earlier_statuses: Sequence[str]) -> None:
        self._total += len(missing) + len(earlier_statuses)
        self._done += len(earlier_statuses)
        self._failed += sum(status in FAILURES for status in earlier_statuses)
        self._cost_left += sum(job.cost for job in missing)

    def start_clock(self) -> None:
        self._started = self._started or time.monotonic()

    def finish(self, job: Job, status: str) -> None:
        self._done += 1
        self._failed += status in FAILURES
        self._cost_left -= job.cost
        self._cost_done += job.cost

    def reopen(self, failed_job: Job) -> None:
        self._done -= 1
        self._failed -= 1
        self._cost_left += failed_job.cost

    def progress(self, slots: int) -> Progress:
        seconds_left = None
        if self._started and self._cost_done > 0 and self._done > 1:
            seconds_left = max(self._cost_left, 0.0) * (time.monotonic() - self._started) / self._cost_done
        return Progress(self._done, self._total, self._failed, slots, seconds_left)
