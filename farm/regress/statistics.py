"""Estimates how each case's time has changed. Plain functions of arrays, with one row per case."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from farm.regress.verdicts import IMPROVED, REGRESSED, SAME, UNDECIDED

FALSE_ALARM_RATE = 0.05
"""For a whole comparison, however many cases it has."""
CALM = np.log(1.12)
"""Controls this close mean that the machine ran at one speed."""

_SENSITIVITY = 1.25  # the most that a case was seen to slow down, in logs, per slowdown of the control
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
    low: np.ndarray
    high: np.ndarray
    error: np.ndarray
    """The standard error of the change."""
    machine: np.ndarray
    """How much slower the control ran on the new side; 0 if it did not, or there is none."""
    base_count: np.ndarray
    new_count: np.ndarray
    verdicts: np.ndarray

    @property
    def change(self) -> np.ndarray:
        return self.new - self.base


def estimate(base: Processes, new: Processes, min_effect: float, *, looks: int = 1) -> Estimate:
    """`looks` is how often the same cases may be judged as processes are added, each a chance to err."""
    base, new = base.calm(), new.calm()
    old, now = _Trimmed(base.medians), _Trimmed(new.medians)
    change, effect = now.mean - old.mean, np.log1p(min_effect)
    variance, degrees = _noise(old, now)
    machine = _Trimmed(new.controls).mean - _Trimmed(base.controls).mean
    # Only a control can vouch for a lone process.
    enough = (np.minimum(base.count, new.count) >= 2) | np.isfinite(machine)
    error = np.where(enough, np.sqrt(variance * (old.weight + now.weight)), np.nan)

    machine = np.where(np.abs(machine) > CALM, machine, 0.0)
    lowest = change - _SENSITIVITY * np.maximum(machine, 0)
    highest = change - _SENSITIVITY * np.minimum(machine, 0)
    margin = stdtrit(degrees, 0.975) * error
    low, high = lowest - margin, highest + margin

    level = FALSE_ALARM_RATE / (looks * max(1, np.isfinite(change).sum()))
    # Without a control, a slow spell shows only in that it spares the quickest samples.
    floor = np.where(np.isfinite(least(new.controls) - least(base.controls)), change, np.nan)
    floor = np.where(np.isnan(floor), least(new.minimums) - least(base.minimums), floor)
    slower = (lowest >= effect) & (stdtr(degrees, (effect / 2 - lowest) / error) < level)
    faster = (highest <= -effect) & (stdtr(degrees, (effect / 2 + highest) / error) < level)
    same = (np.abs(change) < effect) & (low > -2 * effect) & (high < 2 * effect)
    verdicts = np.select(
        [slower & ~(floor < effect / 2), faster & ~(floor > -effect / 2), same],
        [REGRESSED, IMPROVED, SAME],
        UNDECIDED,
    ).astype(object)
    return Estimate(old.mean, now.mean, low, high, error, machine, base.count, new.count, verdicts)


def least(matrix: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(matrix, axis=1)


class _Trimmed:
    """Yuen's trimmed mean: a fifth of the processes at each end count only as their nearest neighbour."""

    def __init__(self, matrix: np.ndarray) -> None:
        ordered = np.sort(matrix, axis=1)  # NaN goes last
        count = np.isfinite(matrix).sum(axis=1)
        cut = count // 5
        rows, columns = np.arange(len(matrix)), np.arange(matrix.shape[1])
        inside = (columns >= cut[:, None]) & (columns < (count - cut)[:, None])
        kept = np.where(count > 0, count - 2 * cut, np.nan)
        pulled = np.clip(ordered, ordered[rows, cut, None], ordered[rows, count - cut - 1, None])
        centre = np.nansum(pulled, axis=1) / np.maximum(count, 1)
        self.mean = np.where(inside, ordered, 0).sum(axis=1) / kept
        self.squares = np.nansum((pulled - centre[:, None]) ** 2, axis=1)
        self.degrees = np.nan_to_num(kept - 1)
        self.weight = 1 / kept


def _noise(old: _Trimmed, now: _Trimmed) -> tuple[np.ndarray, np.ndarray]:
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
