"""Gathers one time per process for each case of two sides, and gives each case a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.analysis.answer_changes import NOT_COMPARED, compare_answers
from farm.analysis.kernel_names import subtract_kernels
from farm.analysis.results import fold
from farm.core import verdicts as v
from farm.core.errors import FarmError
from farm.core.formatting import first_line
from farm.core.status import FAILURES, OK, UNSUPPORTED
from farm.core.timers import HOST_CLOCK
from farm.core.trials import BASELINE, INTERPRETER, RECHECK
from farm.stats.across_processes import CALM, Estimate, Processes, Trimmed, estimate
from farm.store.gate.records import COLUMNS
from farm.store.runs.reading import StoredRun

DESCRIPTION = (
    *("key", "backend", "kind", "implementation", "config", "op", "direction", "dtype", "count"),
    *("target", "file", "line", "command"),
)
TIMES = ("median_us", "min_us", "control_us")
_MEASURING_PLANS = ("run", "nightly", "tune", "ab")
_SHORTEST_US = 1e-3  # A device's timer can read zero.


@dataclass(frozen=True)
class Evidence:
    """An Evidence holds one side of a comparison: its cases, and the times of each case's processes."""

    cases: pd.DataFrame
    """Its columns are `DESCRIPTION`, `status`, `message`, `timer`, `kernels`, `answer`, and those that `fold` adds."""
    processes: Processes


def measurements(run: StoredRun) -> pd.DataFrame:
    """Returns the rows that measure each case untuned.

    In a tuning run, those are the defaults measured by themselves.
    """
    if (plan := run.manifest.plan) not in _MEASURING_PLANS:
        raise FarmError(f"{run.location} was made by farm {plan}, and holds no times to compare")
    rows = run.rows(
        [*DESCRIPTION, *TIMES, "status", "message", "stage", "job", "repeat", "timer", "kernels", "answer"]
    ).to_pandas()
    rows = rows[is_measurement(rows)]
    return rows[(rows["status"] != OK) | (rows["median_us"].notna() & (rows["timer"] != INTERPRETER))]


def is_measurement(rows: pd.DataFrame) -> pd.Series:
    """Marks the rows that measure a case by itself. The rows of a race, or of a pair's base side, do not."""
    return rows["stage"].isna() | rows["stage"].isin([BASELINE, RECHECK])


def gather(rows: pd.DataFrame, identity: Sequence[str]) -> Evidence:
    """Groups the rows that agree in the `identity` columns as the processes of one case."""
    results = fold(rows, identity)
    cases, case = results.table, results.result_of_row
    timed = results.is_counted & (cases["status"] == OK).to_numpy(bool)[case]
    return Evidence(cases, _processes(rows[timed], case[timed], len(cases))[0])


def _processes(rows: pd.DataFrame, case: np.ndarray, size: int) -> tuple[Processes, np.ndarray]:
    """Returns the times of the rows by case, and the column that each row has there."""
    column = pd.Series(case).groupby(case).cumcount().to_numpy()
    matrices = [np.full((size, column.max(initial=0) + 1), np.nan) for _ in TIMES]
    for matrix, name in zip(matrices, TIMES, strict=True):
        matrix[case, column] = np.log(np.maximum(rows[name].to_numpy(float), _SHORTEST_US))
    return Processes(*matrices), column


def reasons_left_out(
    rows: pd.DataFrame, case: np.ndarray, timed: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns why a verdict leaves each of the `timed` rows out of its case's time, and the time of each case.

    `case` gives each row's case, as a number below `size`. A row that counts has an empty reason.
    """
    processes, column = _processes(rows[timed], case[timed], size)
    calm = processes.calm()
    trimmed = Trimmed(calm.medians)
    rank = calm.medians.argsort(axis=1, kind="stable").argsort(axis=1)
    count = calm.count[:, None]
    cut = (count - (trimmed.degrees[:, None] + 1)) / 2
    by_case = np.select(
        [np.isnan(calm.medians), rank < cut, rank >= count - cut], ["slow machine", "lowest", "highest"], ""
    )
    reasons = np.full(len(rows), "", object)
    reasons[timed] = by_case[case[timed], column]
    return reasons, np.exp(trimmed.mean)


def status_masks(statuses: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns which cases passed, which failed, and which are unsupported. An absent case is none of these."""
    return (
        statuses.isin([OK]).to_numpy(),
        statuses.isin(FAILURES).to_numpy(),
        statuses.isin([UNSUPPORTED]).to_numpy(),
    )


@dataclass(frozen=True)
class Judgement:
    """A Judgement holds the verdicts and the evidence for them. Every field has one row for each case of either
    side.
    """

    table: pd.DataFrame
    """Its columns are the fields of `CaseVerdict`."""
    base_cases: pd.DataFrame
    new_cases: pd.DataFrame
    base: Processes
    new: Processes
    estimate: Estimate


def judge(
    base: Evidence,
    new: Evidence,
    identity: Sequence[str],
    min_effect: float,
    refine: Callable[[Estimate, pd.DataFrame], Estimate] | None = None,
) -> Judgement:
    """Gives each case of either side a verdict.

    `refine` takes the estimate and the new side's cases, and returns a better estimate from what else it knows.
    """
    in_base, in_new = _align_cases(base.cases, new.cases, list(identity))
    before, after = (
        side.cases.reindex(rows).reset_index(drop=True) for side, rows in ((base, in_base), (new, in_new))
    )
    after, other_answer, unknown_answer = compare_answers(before, after)
    old, now = base.processes.take(in_base), new.processes.take(in_new).where(~other_answer[:, None])
    other_timer = _timers_differ(before, after)
    estimated = estimate(old.where(~other_timer[:, None]), now, min_effect)
    estimated = refine(estimated, after) if refine else estimated
    passed, failed, _ = status_masks(before["status"])
    passes, fails, _ = status_masks(after["status"])
    verdicts = np.select(
        [
            (passed & passes & other_timer) | unknown_answer,
            passed & passes & (old.count == 0),  # A night's baseline was dropped with its timing method.
            passed & passes,
            (fails & ~failed) | other_answer,
            failed & passes,
            (passed | failed) & ~(passes | fails),
            passes | (in_base < 0),
        ],
        [v.INCOMPARABLE, v.ADDED, estimated.verdicts, v.BROKEN, v.FIXED, v.MISSING, v.ADDED],
        v.SAME,
    )
    described = pd.concat([new.cases, base.cases.iloc[in_base[in_new < 0]]], ignore_index=True)
    table = described[list(DESCRIPTION)].assign(
        verdict=verdicts,
        ratio=np.exp(estimated.change),
        low=np.exp(estimated.low),
        high=np.exp(estimated.high),
        base_us=np.exp(estimated.base),
        new_us=np.exp(estimated.new),
        base_processes=estimated.base_count,
        new_processes=estimated.new_count,
        fails_gate=np.isin(verdicts, v.AGAINST),
        status=after["status"],
        note=np.where(unknown_answer, NOT_COMPARED, _notes(before, after, verdicts, estimated)),
        since=None,
        timer=after["timer"].where(passes),
        kernels_removed=_kernels_only_in(before, after),
        kernels_added=_kernels_only_in(after, before),
    )
    return Judgement(table[COLUMNS], before, after, old, now, estimated)


def _timers_differ(before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
    """Marks the cases whose two sides have different timers.

    A CPU and a GPU have no timer in common. They meet only under --force, and are then compared as they are.
    """
    old, now = (side["timer"].fillna("").to_numpy(object) for side in (before, after))
    is_cpu_against_gpu = ((old == HOST_CLOCK) | (now == HOST_CLOCK)) & (
        before["target"].to_numpy(object) != after["target"].to_numpy(object)
    )
    return (old != now) & (old != "") & (now != "") & ~is_cpu_against_gpu


def _kernels_only_in(side: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    known = side["kernels"].notna() & other["kernels"].notna()
    lists = zip(known, side["kernels"], other["kernels"], strict=True)
    return pd.Series(
        [subtract_kernels(own, others) if is_known else None for is_known, own, others in lists], dtype=object
    )


def _align_cases(base: pd.DataFrame, new: pd.DataFrame, identity: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each case's row number on either side, or -1. The new side's cases come first, in their own order."""
    both = pd.concat([new[identity], base[identity]], ignore_index=True).astype(object)
    case = both.groupby(identity, sort=False, dropna=False).ngroup().to_numpy()
    in_base, in_new = np.full((2, case.max(initial=-1) + 1), -1)
    in_new[case[: len(new)]] = np.arange(len(new))
    in_base[case[len(new) :]] = np.arange(len(base))
    return in_base, in_new


def _notes(
    before: pd.DataFrame, after: pd.DataFrame, verdicts: np.ndarray, estimated: Estimate
) -> np.ndarray:
    """Returns a note for each case. A later note below is more important, and replaces an earlier one."""
    notes = np.full(len(after), "", dtype=object)
    passed, failed, _ = status_masks(before["status"])
    passes, fails, declined = status_masks(after["status"])
    for name in ("config", "implementation"):
        old, now = (side[name].fillna("").to_numpy(object) for side in (before, after))
        moved = passed & passes & (old != now)
        notes[moved] = [f"{name} was {earlier}" for earlier in old[moved]]
    unsteady = np.isin(verdicts, [v.UNDECIDED, v.SAME]) & (np.abs(estimated.machine) > CALM)
    notes[unsteady] = [
        f"the machine ran {np.exp(abs(shift)):.2f}x {'slower' if shift > 0 else 'faster'}"
        for shift in estimated.machine[unsteady]
    ]
    notes[passes & (after["failed_rows"] > 0).to_numpy()] = "failed once, and passed when run again"
    incomparable = verdicts == v.INCOMPARABLE
    notes[incomparable] = [
        f"the timer was {old} and is now {now}, so the times cannot be compared"
        for old, now in zip(before["timer"][incomparable], after["timer"][incomparable], strict=True)
    ]
    notes[failed & passes] = [f"was {status}" for status in before["status"][failed & passes]]
    notes[after["status"].isna().to_numpy()] = "not in the run"
    stopped = fails | declined
    for index, status, message in zip(
        np.flatnonzero(stopped), after["status"][stopped], after["message"][stopped].fillna(""), strict=True
    ):
        notes[index] = f"{'still ' if fails[index] and failed[index] else ''}{status}: " + first_line(message)
    return notes
