"""Estimates how each case's time has changed. The functions work on arrays with one row per case."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from farm.core.verdicts import IMPROVED, REGRESSED, SAME, UNDECIDED

FALSE_ALARM_RATE = 0.05
"""This rate holds for a whole comparison, however many cases it has."""
CALM = np.log(1.12)
"""If the times of two controls are this close, the machine ran at the same speed for both."""
FEWEST_TO_TRIM = 5
"""With at least this many processes, one outlier is ignored."""

# The prior is that a case slows down as much as the control does, with this standard deviation.
_SENSITIVITY_DEVIATION = 0.4
_USUAL_DEVIATION = 0.03
_FITTING_ROUNDS = 3
_BORROWED_DEGREES = 4  # This is the weight of the other cases' noise in each case's estimate.
_LEAST_DEVIATION = 0.002  # A coarse timer can give equal medians.


@dataclass(frozen=True)
class Processes:
    """This holds times as logarithms of microseconds.

    There is one column per process, with NaN where a case has fewer processes.
    """

    medians: np.ndarray
    minimums: np.ndarray
    controls: np.ndarray
    """The value is NaN for a process that was measured without a control."""

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the medians, the minimums and the controls."""
        return self.medians, self.minimums, self.controls

    def take(self, cases: np.ndarray) -> "Processes":
        """Returns the cases at these indices. Index -1 gives a case with no processes."""
        return Processes(*(np.vstack([m, np.full(m.shape[1], np.nan)])[cases] for m in self.matrices()))

    def where(self, kept: np.ndarray) -> "Processes":
        """Returns a copy with NaN wherever `kept` is false."""
        return Processes(*(np.where(kept, matrix, np.nan) for matrix in self.matrices()))

    @staticmethod
    def joined(first: "Processes", second: "Processes") -> "Processes":
        """Returns the processes of both arguments, side by side."""
        return Processes(*map(np.hstack, zip(first.matrices(), second.matrices(), strict=True)))

    def last(self, most: int) -> "Processes":
        """Returns the last `most` processes of each case."""
        later = np.cumsum(np.isfinite(self.medians)[:, ::-1], axis=1)[:, ::-1]
        return self.where(later <= most)

    def calm(self) -> "Processes":
        """Returns a copy without the processes in which the machine was slower than in the case's other ones."""
        return self.where(~(self.controls > least(self.controls)[:, None] + 2 * CALM))

    @property
    def count(self) -> np.ndarray:
        """Returns the number of processes of each case."""
        return np.isfinite(self.medians).sum(axis=1)


@dataclass(frozen=True)
class Estimate:
    """An Estimate holds each case's times and change, as logarithms. NaN means unknown."""

    base: np.ndarray
    new: np.ndarray
    own: np.ndarray
    """This is the change without the part that the machine's speed explains."""
    low: np.ndarray
    high: np.ndarray
    """`low` and `high` bound the 95% interval of `own`, widened to include the measured change."""
    error: np.ndarray
    score: np.ndarray
    """This is the number of standard errors by which `own` exceeds half the minimum effect."""
    machine: np.ndarray
    """This is how much slower the control ran on the new side. It is 0 if there is no control."""
    base_count: np.ndarray
    new_count: np.ndarray
    verdicts: np.ndarray

    @property
    def change(self) -> np.ndarray:
        """Returns the measured change."""
        return self.new - self.base


def estimate(base: Processes, new: Processes, min_effect: float) -> Estimate:
    """Returns each case's change from `base` to `new`, with its interval and verdict."""
    base, new = base.calm(), new.calm()
    base_time, new_time = Trimmed(base.medians).mean, Trimmed(new.medians).mean
    measured, effect = new_time - base_time, np.log1p(min_effect)
    machine = Trimmed(new.controls).mean - Trimmed(base.controls).mean
    controlled, machine = np.isfinite(machine), np.nan_to_num(machine)

    sensitivity, sensitivity_variance = _sensitivity(base, new, controlled)
    old, now = (Trimmed(_without_machine(side, sensitivity)) for side in (base, new))
    own = now.mean - old.mean
    variance, degrees = _noise(old, now)
    # The fit is unreliable for machine speeds at which only one side has run.
    untried = np.fmax(_gap(base.controls, new.controls), 0)
    machine_variance = np.maximum(sensitivity_variance * machine**2, (_SENSITIVITY_DEVIATION * untried) ** 2)
    error = np.sqrt(variance * (old.weight + now.weight) + machine_variance)
    # If a side has only one process, the error is unknown unless there is a control.
    error = np.where((np.minimum(base.count, new.count) >= 2) | controlled, error, np.nan)
    margin = stdtrit(degrees, 0.975) * error

    level = FALSE_ALARM_RATE / max(1, np.isfinite(own).sum())
    score = (np.abs(own) - effect / 2) / error
    proven = stdtr(degrees, -score) < level
    # Without a control, the only sign of a temporarily slow machine is that the quickest samples stay the same.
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
    """Returns how much each case slows down per slowdown of the control, and the variance of that estimate.

    It is a Bayesian line fit within each side, so that a change between the sides cannot tilt it.
    """
    controls, times = (
        np.hstack([_centre(getattr(side, name)) for side in (base, new)]) for name in ("controls", "medians")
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
    """Returns the distance between the ranges of two sides. It is negative where they overlap."""
    return np.maximum(least(first) + least(-second), least(second) + least(-first))


def _centre(matrix: np.ndarray) -> np.ndarray:
    mean = np.nansum(matrix, axis=1) / np.maximum(np.isfinite(matrix).sum(axis=1), 1)
    return np.nan_to_num(matrix - mean[:, None])


def least(matrix: np.ndarray) -> np.ndarray:
    """Returns the minimum of each row, ignoring NaN."""
    return np.fmin.reduce(matrix, axis=1)


class Trimmed:
    """This is Yuen's trimmed mean of each row.

    The highest and lowest fifth of the values are left out of the mean. In the variance, they count as the
    nearest value that is kept.
    """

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
    """Returns each case's variance between processes, and its degrees of freedom.

    Among thousands of cases, some have a few processes that agree by chance. So a case is never assumed to be
    much steadier than the others, though it may be noisier.
    """
    squares, degrees = old.squares + now.squares, old.degrees + now.degrees
    own = squares / np.maximum(degrees, 1)
    pooled = squares.sum() / max(degrees.sum(), 1)
    borrowed = np.minimum(_BORROWED_DEGREES, degrees.sum() - degrees)
    total = np.where(degrees + borrowed > 0, degrees + borrowed, np.nan)
    variance = np.maximum(own, (squares + borrowed * pooled) / total)
    return np.maximum(variance, _LEAST_DEVIATION**2), total
