"""Turns the engine's progress through one wave into progress through the whole search, counted in trials."""

import math
import time
from collections.abc import Sequence

from farm.progress import Progress, ProgressCallback
from farm.status import FAILURES
from farm.tune.budget import Budget
from farm.tune.history import History


class SearchProgress:
    def __init__(self, on_progress: ProgressCallback | None, budget: Budget) -> None:
        self._on_progress, self._budget = on_progress, budget
        self._done = self._left = self._failed = self._in_wave = 0
        self._first: tuple[float, int] | None = None
        """When the first wave ended, and what was done by then."""
        self.slots = 0

    def __call__(self, wave: Progress) -> None:
        self.slots = wave.slots
        done = self._done + self._in_wave * wave.done // max(wave.total, 1)
        total = self._done + max(self._left, self._in_wave) + 1  # the last one stands for confirming
        seconds_left = max(self._budget.left, 0.0)
        if self._first and done > self._first[1]:
            pace = (time.monotonic() - self._first[0]) / (done - self._first[1])
            seconds_left = min(seconds_left, pace * (total - done))
        self._report(done, total, seconds_left if math.isfinite(seconds_left) else None)

    def begin_wave(self, trials: int) -> None:
        self._in_wave = trials

    def end_wave(self, histories: Sequence[History], left: int) -> None:
        rows = [row for history in histories for row in (history.baseline, *history.tried.values())]
        self._done, self._left = len(rows), left
        self._failed = sum(row["status"] in FAILURES for row in rows)
        self._first = self._first or (time.monotonic(), self._done)

    def finish(self) -> None:
        self._report(self._done, self._done, 0.0)

    def _report(self, done: int, total: int, seconds_left: float | None) -> None:
        if self._on_progress:
            self._on_progress(Progress(done, total, self._failed, self.slots, seconds_left))
