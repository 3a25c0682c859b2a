"""Estimates how each case's time has changed. Plain functions of arrays, with one row per case."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from farm.core.verdicts import IMPROVED, REGRESSED, SAME, UNDECIDED

FALSE_ALARM_RATE = 0.05
"""For a whole comparison, however many cases it has."""
CALM = np.log(1.12)
"""Controls this close mean that the machine ran at one speed."""
FEWEST_TO_TRIM = 5
"""From this many processes on, one wild process is ignored."""

# Until its processes say otherwise, a case slows down as much as the control does, give or take this.
_SENSITIVITY_DEVIATION = 0.4
_USUAL_DEVIATION = 0.03
_FITTING_ROUNDS = 3
_BORROWED_DEGREES = 4  # the weight of the other cases' noise in each case's own
_LEAST_DEVIATION = 0.002  # a coarse timer can give equal medians


@dataclass(frozen=True)
class Processes:
    """Logs of microseconds, with one column per process and NaN where a case has fewer."""

    medians: np.ndarray
    minimums: np.ndarray
    controls: np.ndarray
    """NaN for a process that was measured without a control."""

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.medians, self.minimums, self.controls

    def take(self, cases: np.ndarray) -> "Processes":
        """Index -1 gives a case with no processes."""
        return Processes(*(np.vstack([m, np.full(m.shape[1], np.nan)])[cases] for m in self.matrices()))

    def where(self, kept: np.ndarray) -> "Processes":
        return Processes(*(np.where(kept, matrix, np.nan) for matrix in self.matrices()))

    @staticmethod
    def joined(first: "Processes", second: "Processes") -> "Processes":
        return Processes(*map(np.hstack, zip(first.matrices(), second.matrices(), strict=True)))

    def last(self, most: int) -> "Processes":
        later = np.cumsum(np.isfinite(self.medians)[:, ::-1], axis=1)[:, ::-1]
        return self.where(later <= most)

    def calm(self) -> "Processes":
        """Without those in which the machine was slower than in the case's others."""
        return self.where(~(self.controls > least(self.controls)[:, None] + 2 * CALM))

    @property
    def count(self) -> np.ndarray:
        return np.isfinite(self.medians).sum(axis=1)


@dataclass(frozen=True)
class Estimate:
    """Times and changes are logs. NaN means unknown."""

    base: np.ndarray
    new: np.ndarray
    own: np.ndarray
    """The change, less what the machine's speed explains."""
    low: np.ndarray
    high: np.ndarray
    """The 95% interval of that, widened to hold the measured change."""
    error: np.ndarray
    score: np.ndarray
    """By how many standard errors it is beyond half the minimum effect."""
    machine: np.ndarray
    """How much slower the control ran on the new side; 0 if there is none."""
    base_count: np.ndarray
    new_count: np.ndarray
    verdicts: np.ndarray

    @property
    def change(self) -> np.ndarray:
        return self.new - self.base


def estimate(base: Processes, new: Processes, min_effect: float) -> Estimate:
    base, new = base.calm(), new.calm()
    base_time, new_time = Trimmed(base.medians).mean, Trimmed(new.medians).mean
    measured, effect = new_time - base_time, np.log1p(min_effect)
    machine = Trimmed(new.controls).mean - Trimmed(base.controls).mean
    controlled, machine = np.isfinite(machine), np.nan_to_num(machine)

    sensitivity, its_variance = _sensitivity(base, new, controlled)
    old, now = (Trimmed(_without_machine(side, sensitivity)) for side in (base, new))
    own = now.mean - old.mean
    variance, degrees = _noise(old, now)
    # The fit says little of speeds at which only one side has run.
    untried = np.fmax(_gap(base.controls, new.controls), 0)
    of_machine = np.maximum(its_variance * machine**2, (_SENSITIVITY_DEVIATION * untried) ** 2)
    error = np.sqrt(variance * (old.weight + now.weight) + of_machine)
    # Only a control can vouch for a lone process.
    error = np.where((np.minimum(base.count, new.count) >= 2) | controlled, error, np.nan)
    margin = stdtrit(degrees, 0.975) * error

    level = FALSE_ALARM_RATE / max(1, np.isfinite(own).sum())
    score = (np.abs(own) - effect / 2) / error
    proven = stdtr(degrees, -score) < level
    # Without a control, a slow spell shows only in that it spares the quickest samples.
    floor = np.where(controlled, own, least(new.minimums) - least(base.minimums))
    slower = proven & (np.minimum(own, measured) >= effect) & ~(floor < effect / 2)
    faster = proven & (np.maximum(own, measured) <= -effect) & ~(floor > -effect / 2)
    same = (np.abs(own) < effect) & (np.abs(own) + margin < 2 * effect)
    return Estimate(
        base=base_time,
        new=new_time,
        own=own,
        low=np.minimum(own - margin, measured),
        high=np.maximum(own + margin, measured),
        error=error,
        score=score,
        machine=machine,
        base_count=base.count,
        new_count=new.count,
        verdicts=np.select([slower, faster, same], [REGRESSED, IMPROVED, SAME], UNDECIDED).astype(object),
    )


def _without_machine(side: Processes, sensitivity: np.ndarray) -> np.ndarray:
    return side.medians - sensitivity[:, None] * np.nan_to_num(side.controls)


def _sensitivity(base: Processes, new: Processes, controlled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much each case slows down per slowdown of the control, and the variance of that estimate.

    It is a Bayesian line fit within each side, so that a change between the sides cannot tilt it.
    """
    controls, times = (
        np.hstack([_centred(getattr(side, name)) for side in (base, new)]) for name in ("controls", "medians")
    )
    degrees = np.maximum(base.count + new.count - 2, 0)
    slope = np.ones(len(times))
    for _ in range(_FITTING_ROUNDS):
        squares = ((times - slope[:, None] * controls) ** 2).sum(axis=1)
        noise = (squares + _USUAL_DEVIATION**2) / (degrees + 1)
        variance = 1 / ((controls**2).sum(axis=1) / noise + _SENSITIVITY_DEVIATION**-2)
        slope = variance * ((controls * times).sum(axis=1) / noise + _SENSITIVITY_DEVIATION**-2)
    return np.where(controlled, np.maximum(slope, 0), 0), variance


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the ranges of two sides; negative where they overlap."""
    return np.maximum(least(first) + least(-second), least(second) + least(-first))


def _centred(matrix: np.ndarray) -> np.ndarray:
    mean = np.nansum(matrix, axis=1) / np.maximum(np.isfinite(matrix).sum(axis=1), 1)
    return np.nan_to_num(matrix - mean[:, None])


def least(matrix: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(matrix, axis=1)


class Trimmed:
    """Yuen's trimmed mean: a fifth of the processes at each end count only as their nearest neighbour."""

    def __init__(self, matrix: np.ndarray, fewest: int = FEWEST_TO_TRIM) -> None:
        ordered = np.sort(matrix, axis=1)  # NaN goes last
        count = np.isfinite(matrix).sum(axis=1)
        cut = np.where(count >= fewest, count // FEWEST_TO_TRIM, 0)
        rows, columns = np.arange(len(matrix)), np.arange(matrix.shape[1])
        inside = (columns >= cut[:, None]) & (columns < (count - cut)[:, None])
        kept = np.where(count > 0, count - 2 * cut, np.nan)
        pulled = np.clip(ordered, ordered[rows, cut, None], ordered[rows, count - cut - 1, None])
        centre = np.nansum(pulled, axis=1) / np.maximum(count, 1)
        self.mean = np.where(inside, ordered, 0).sum(axis=1) / kept
        self.squares = np.nansum((pulled - centre[:, None]) ** 2, axis=1)
        self.degrees = np.nan_to_num(kept - 1)
        self.weight = 1 / kept


def _noise(old: Trimmed, now: Trimmed) -> tuple[np.ndarray, np.ndarray]:
    """Each case's variance between processes, and its degrees of freedom.

    Among thousands of cases, some have a few processes that agree by luck. So a case is never taken
    to be much steadier than the others, though it may be noisier.
    """
    squares, degrees = old.squares + now.squares, old.degrees + now.degrees
    own = squares / np.maximum(degrees, 1)
    pooled = squares.sum() / max(degrees.sum(), 1)
    borrowed = np.minimum(_BORROWED_DEGREES, degrees.sum() - degrees)
    total = np.where(degrees + borrowed > 0, degrees + borrowed, np.nan)
    variance = np.maximum(own, (squares + borrowed * pooled) / total)
    return np.maximum(variance, _LEAST_DEVIATION**2), total
