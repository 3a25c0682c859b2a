"""The stop rule for the two sides of a pair, and the ratio of their times. Neither needs numpy."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farm.core.settings import Settings
from farm.stats.gain import log_ratios
from farm.stats.rounds import Player, SampleSet
from farm.stats.samples import Sample, times_of

_ROUNDS_TO_CONVERGE = 20
_TRIMMED_SHARE = 0.25


@dataclass
class PairRule:
    """A PairRule stops both sides together, when their ratio is precise or their time is up."""

    settings: Settings

    def start(self, now: float) -> None:
        """Forgets all earlier rounds."""
        self._started = now

    def end_round(self, running: Mapping[Player, list[Sample]], now: float) -> dict[Player, SampleSet]:
        """Stops both sides or neither. If one side has failed, the other still takes its fewest samples."""
        times = [times_of(samples) for samples in running.values()]
        if len(times) == 2:
            reason = self.stop_reason(times[0], times[1], now - self._started)
        else:
            reason = "max_samples" if len(times[0]) >= self.settings.min_samples else None
        return {side: SampleSet(samples, reason) for side, samples in running.items()} if reason else {}

    def stop_reason(self, base: Sequence[float], new: Sequence[float], seconds: float) -> str | None:
        """Returns why the pair should stop, or None. Each side may take --max-time.

        Once the ratio's error is under a fifth of --min-effect, another pair tells more than more rounds do.
        """
        settings = self.settings
        if (rounds := len(base)) < settings.min_samples:
            return None
        if rounds >= settings.max_samples:
            return "max_samples"
        if seconds >= 2 * settings.max_time:
            return "max_time"
        is_precise = rounds >= _ROUNDS_TO_CONVERGE and log_ratio(base, new)[1] <= settings.min_effect / 5
        return "converged" if is_precise and seconds >= 2 * settings.min_time else None


def log_ratio(base: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """Returns the mean of the middle half of the rounds' log(new / base), and the standard error of that mean."""
    logs = sorted(log_ratios(new, base))
    cut = int(len(logs) * _TRIMMED_SHARE)
    kept = logs[cut : len(logs) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorized)
    squares = sum((value - mean) ** 2 for value in winsorized)
    return statistics.fmean(kept), math.sqrt(squares / max(len(kept) * (len(kept) - 1), 1))
