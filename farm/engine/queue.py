"""Jobs waiting for a slot, how they are cut into batches, and how many are done."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence

from farm.core.jobs import Job
from farm.core.progress import Progress
from farm.core.status import FAILURES

BATCH_SECONDS = 1.0
MAX_BATCH_JOBS = 256
MAX_LOSSES = 3


class JobQueue:
    """Longest first, so that no long job is left for the end."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._waiting = deque(sorted(jobs, key=lambda job: (job.generation, -job.cost)))
        self._losses: Counter[str] = Counter()
        self._seconds_per_cost = 1.0
        self._first_batch = True

    def __len__(self) -> int:
        return len(self._waiting)

    def take(self, slots: int) -> list[Job]:
        """The next batch: about a second of work, and less near the end so that all slots finish together."""
        if self._first_batch:
            self._first_batch = False
            return [self._take_quickest()]
        batch = [self._waiting.popleft()]
        most = min(MAX_BATCH_JOBS, len(self._waiting) // (2 * slots))
        budget = BATCH_SECONDS / self._seconds_per_cost - batch[0].cost
        # A job that was running when a slot died runs alone, so that it cannot stop other jobs again.
        while len(batch) < most and batch[0].id not in self._losses:
            job = self._waiting[0]
            if job.cost > budget or job.generation != batch[0].generation or job.id in self._losses:
                break
            budget -= job.cost
            batch.append(self._waiting.popleft())
        return batch

    def _take_quickest(self) -> Job:
        """A quick first result shows that the setup works before anything long is begun."""
        generation = self._waiting[0].generation
        costs = [job.cost for job in self._waiting if job.generation == generation]
        index = costs.index(min(costs))
        job = self._waiting[index]
        del self._waiting[index]
        return job

    def observe(self, jobs: Sequence[Job], seconds: float) -> None:
        """Learns how many seconds a unit of estimated cost takes on these devices."""
        if (cost := sum(job.cost for job in jobs)) > 0:
            # A geometric mean, since one timeout should not shrink batches for long.
            self._seconds_per_cost = (self._seconds_per_cost * max(seconds, 1e-6) / cost) ** 0.5

    def put_back(self, jobs: Sequence[Job]) -> None:
        self._waiting.extendleft(reversed(jobs))

    def put_back_after_loss(self, jobs: Sequence[Job]) -> list[Job]:
        """Requeues the jobs of a lost slot, and returns instead those that have now lost too many."""
        self._losses.update(job.id for job in jobs)
        self.put_back([job for job in jobs if self._losses[job.id] < MAX_LOSSES])
        return [job for job in jobs if self._losses[job.id] >= MAX_LOSSES]


class Tally:
    """Counts finished jobs, and estimates the time left."""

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
