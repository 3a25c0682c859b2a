"""How much faster one entrant of a race was than another. Plain functions of numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from farm.stats.sampling import median_interval

LEAST_GAIN = 1.01
"""A win's whole interval lies above this."""

_CLEAR_GAIN = 1.05
_SHORTEST_US = 1e-3  # a device's timer can read zero

Samples = Sequence[float]


@dataclass(frozen=True)
class Gain:
    """The default's time over the challenger's."""

    default_us: float
    challenger_us: float
    low: float
    high: float

    @property
    def ratio(self) -> float:
        return self.default_us / self.challenger_us

    @property
    def is_win(self) -> bool:
        return self.low > LEAST_GAIN


def log_ratios(first: Samples, second: Samples) -> list[float]:
    """Round by round, so that a slow spell of the machine cancels."""
    return [
        math.log(max(a, _SHORTEST_US) / max(b, _SHORTEST_US)) for a, b in zip(first, second, strict=False)
    ]


def is_clearly_slower(first: Samples, second: Samples) -> bool:
    return median_interval(log_ratios(first, second))[0] > math.log(_CLEAR_GAIN)


def typical(samples: Samples) -> float:
    return max(median(samples), _SHORTEST_US)


def confirmed_gain(processes: Sequence[tuple[Samples, Samples, Samples]]) -> Gain:
    """Takes each process's samples of the default, the control and the challenger.

    Samples of one process share its luck, so they are never pooled: the interval spans those of all processes.
    """
    bounds = []
    for default, control, challenger in processes:
        ratios = log_ratios(default, challenger)
        low, high = median_interval(ratios)
        error = abs(median(log_ratios(default, control)))
        bounds += [math.exp(low - error), math.exp(high + error)]
    default_us = median(typical(default) for default, _, _ in processes)
    challenger_us = median(typical(challenger) for _, _, challenger in processes)
    bounds.append(default_us / challenger_us)
    return Gain(default_us, challenger_us, min(bounds), max(bounds))
