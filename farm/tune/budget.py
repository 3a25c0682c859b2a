"""The clock of a search, and what its races are expected to cost."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from farm.settings import Settings
from farm.tune.history import History
from farm.tune.planning import Race
from farm.tune.racing import Rules
from farm.tune.trials import CONFIRM, SEARCH, Candidate

_COMPILE_SECONDS = 1.5
_PROCESS_SECONDS = 3.0
_CALLS_TO_CHECK = 6
_ADMITTING_SECONDS = 0.1
_LEAST_WAVES = 4  # so that what one wave reveals can steer the next
_LEAST_WAVE_SECONDS = 2.0
_LEAST_COMPILING_PATIENCE_SECONDS = 60.0  # Inductor's first kernel can take half of this


def within_budget(settings: Settings) -> Settings:
    """A compiler that hangs must not outlast the budget many times over."""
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

    def for_searching(self, confirming_seconds: float) -> float:
        """What is left once the confirmations, which cost this much on one slot, are provided for."""
        each_process = _PROCESS_SECONDS + confirming_seconds / self.slots
        return self.left - self._settings.repeats * each_process * bool(confirming_seconds)

    def share(self, stage: str, entrants: int, seconds: float, waves: int) -> float:
        """How much of their usual time so many entrants can have, in each of `waves` waves within `seconds`."""
        longest = waves * entrants * Rules.of(stage, self._settings).seconds_each / self.slots
        spare = seconds - waves * (
            _PROCESS_SECONDS * (stage == CONFIRM) + entrants * _ADMITTING_SECONDS / self.slots
        )
        return min(1.0, max(spare, 0.0) / longest) if longest else 1.0

    def wave_seconds(self, available: float) -> float:
        """The work to hand out at once, summed over the slots."""
        return self.slots * min(available, max(available / _LEAST_WAVES, _LEAST_WAVE_SECONDS))

    def race_seconds(self, race: Race, history: History) -> float:
        entrants = (*(candidate for _, candidate in race.entries), *race.newcomers)
        return sum(self.entrant_seconds(each, race.stage, history) for each in entrants)

    def confirming_seconds(self, history: History) -> float:
        return 3 * self.entrant_seconds(history.challenger or history.default, CONFIRM, history)

    def entrant_seconds(self, candidate: Candidate, stage: str, history: History) -> float:
        rules = Rules.of(stage, self._settings)
        call = (history.times.get(candidate) or history.baseline["median_us"] or 0.0) / 1e6
        timing = max(rules.seconds_each / 2, rules.least_rounds * call)
        is_new = candidate not in history.times
        seconds = (
            _COMPILE_SECONDS * (is_new and candidate.backend != "eager") + _CALLS_TO_CHECK * call + timing
        )
        return seconds * (self._scale if stage == SEARCH else 1.0)

    def observe(self, expected_seconds: float, seconds: float) -> None:
        """Learns from a wave of search races. A geometric mean, lest one hang spoil the estimates for long."""
        if expected_seconds > 0 and seconds > 0:
            self._scale *= math.sqrt(seconds / expected_seconds)
