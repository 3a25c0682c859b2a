"""The clock of a search, what its races are expected to cost, and how far it has come."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.progress import Progress, ProgressCallback
from farm.core.settings import Settings
from farm.core.status import FAILURES
from farm.core.tasks import Race
from farm.core.trials import CONFIRM, SEARCH
from farm.stats.race_rule import RaceRule
from farm.tuning.search_log import SearchLog

_COMPILE_SECONDS = 1.5
_PROCESS_SECONDS = 3.0
_CALLS_TO_CHECK = 6
_ADMITTING_SECONDS = 0.1
_LEAST_WAVES = 4  # so that what one wave reveals can steer the next
_LEAST_WAVE_SECONDS = 2.0
_LEAST_COMPILING_PATIENCE_SECONDS = 60.0  # Inductor's first kernel can take half of this


def within_budget(settings: Settings) -> Settings:
    """Shortens the time limits, so that a compiler that hangs cannot run far past the budget."""
    patience = max((settings.budget or math.inf) / 2, _LEAST_COMPILING_PATIENCE_SECONDS)
    return replace(
        settings,
        build_timeout=min(settings.build_timeout, patience),
        first_call_timeout=min(settings.first_call_timeout, patience),
    )


class Budget:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self.clock = settings, clock
        self._end = clock() + (settings.budget or math.inf)
        self._scale = 1.0
        self.slots = 1

    @property
    def left(self) -> float:
        return self._end - self.clock()

    @contextlib.contextmanager
    def holding_back(self, share: float) -> Iterator[None]:
        """Keeps a share of what is left for the work that follows."""
        held = share * max(self.left, 0.0) if math.isfinite(self.left) else 0.0
        self._end -= held
        yield
        self._end += held

    def for_searching(self, confirming_seconds: float) -> float:
        """The seconds left after reserving time for the confirmations, which cost this much on one slot."""
        each_process = _PROCESS_SECONDS + confirming_seconds / self.slots
        return self.left - self._settings.repeats * each_process * bool(confirming_seconds)

    def share(self, stage: str, entrants: int, seconds: float, waves: int) -> float:
        """The fraction of their usual time that the entrants get, so that `waves` waves fit in `seconds`."""
        longest = waves * entrants * RaceRule.of(stage, self._settings).seconds_per_entrant / self.slots
        spare = seconds - waves * (
            _PROCESS_SECONDS * (stage == CONFIRM) + entrants * _ADMITTING_SECONDS / self.slots
        )
        return min(1.0, max(spare, 0.0) / longest) if longest else 1.0

    def wave_seconds(self, available: float) -> float:
        """The work to hand out at once, summed over the slots."""
        return self.slots * min(available, max(available / _LEAST_WAVES, _LEAST_WAVE_SECONDS))

    def race_seconds(self, race: Race, log: SearchLog) -> float:
        return sum(self.entrant_seconds(each.candidate, race.stage, log) for each in race.entrants)

    def confirming_seconds(self, log: SearchLog) -> float:
        """In each process. Only the first makes a winner's further checks."""
        settings, candidate = self._settings, log.challenger or log.default
        checking = min(settings.winner_check_time, settings.winner_checks * _call_seconds(candidate, log))
        return 3 * self.entrant_seconds(candidate, CONFIRM, log) + checking / settings.repeats

    def entrant_seconds(self, candidate: Candidate, stage: str, log: SearchLog) -> float:
        rules = RaceRule.of(stage, self._settings)
        call = _call_seconds(candidate, log)
        timing = max(rules.seconds_per_entrant / 2, rules.least_rounds * call)
        is_new = candidate not in log.times
        seconds = (
            _COMPILE_SECONDS * (is_new and candidate.backend != "eager") + _CALLS_TO_CHECK * call + timing
        )
        return seconds * (self._scale if stage == SEARCH else 1.0)

    def observe(self, expected_seconds: float, seconds: float) -> None:
        """Learns from a wave of races. A geometric mean, so that one hang does not spoil later estimates."""
        if expected_seconds > 0 and seconds > 0:
            self._scale *= math.sqrt(seconds / expected_seconds)


def _call_seconds(candidate: Candidate, log: SearchLog) -> float:
    return (log.times.get(candidate) or log.baseline["median_us"] or 0.0) / 1e6


class SearchProgress:
    """Turns the engine's progress through one wave into progress through the whole search, in trials."""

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

    def end_wave(self, search_logs: Sequence[SearchLog], left: int) -> None:
        rows = [row for log in search_logs for row in (log.baseline, *log.tried.values())]
        self._done, self._left = len(rows), left
        self._failed = sum(row["status"] in FAILURES for row in rows)
        self._first = self._first or (time.monotonic(), self._done)

    def finish(self) -> None:
        self._report(self._done, self._done, 0.0)

    def _report(self, done: int, total: int, seconds_left: float | None) -> None:
        if self._on_progress:
            self._on_progress(Progress(done, total, self._failed, self.slots, seconds_left, "trials"))
