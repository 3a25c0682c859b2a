"""Folds repeats into one result. The terminal, the report and the verdicts all go by this rule."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from farm.analysis.case_identity import KERNEL
from farm.core.status import FAILURES, MISMATCH, OK
from farm.core.timers import FROM_NARROW_TO_WIDE
from farm.core.trials import INTERPRETER, RECHECK
from registry.implementation_record import REFERENCE

FOLDED = (*KERNEL, "status", "median_us", "stage", "timer")
"""Folding reads these columns."""

PAIRED = {
    "speedup": "median",
    "speedup_low": "min",
    "speedup_high": "max",
    "reference_us": "median",
    "own_share": "min",
}
"""These columns compare an answer with its reference. The values say how its repeats are folded."""

_BASES = (REFERENCE, "torch")
"""Speed-ups are over a problem's reference, or else over PyTorch's kernel."""
_TIMER_WIDTHS = {timer: width for width, timer in enumerate(FROM_NARROW_TO_WIDE)}


@dataclass(frozen=True)
class FoldedResults:
    """A FoldedResults holds one result for each group of repeats, and says which rows went into it."""

    table: pd.DataFrame
    """The results are numbered from 0, in the order of the rows. Each is a copy of the row that decides its status.

    Its `median_us` is the median of its counted repeats, and is missing if it `failed` or was interpreted.
    The columns `rows`, `failed_rows` and `rechecks` count its repeats. If the rows have an `uncertainty`, `noise` is
    the largest of those, or half the range of the repeats' times if that is more. Both are fractions of the time.
    """
    result_of_row: np.ndarray
    is_counted: np.ndarray
    """This marks the rows that passed and have their result's timer. The times of other rows are left out."""


def fold(rows: pd.DataFrame, identity: Sequence[str] = KERNEL) -> FoldedResults:
    """Folds the rows that agree in the `identity` columns into one result. If any of them failed, so has the result."""
    rows = _with_kernel_names(rows.reset_index(drop=True))
    result = rows.groupby(list(identity), sort=False, dropna=False).ngroup().to_numpy()
    size = result.max(initial=-1) + 1
    status = rows["status"]
    failed, passed, wrong, rechecked = (
        mask.to_numpy(bool)
        for mask in (status.isin(FAILURES), status == OK, status == MISMATCH, rows["stage"] == RECHECK)
    )

    def counts(mask: np.ndarray) -> np.ndarray:
        return np.bincount(result[mask], minlength=size)

    # One crash may be the machine's fault, so two passing rechecks clear it. Nothing clears a wrong answer.
    is_cleared = (counts(failed) == 1) & (counts(wrong) == 0) & (counts(passed & rechecked) >= 2)
    is_counted = _has_commonest_timer(rows["timer"], result, passed)
    order = np.lexsort((np.select([wrong, failed & ~is_cleared[result], is_counted], [0, 1, 2], 3), result))
    table = rows.iloc[order[np.searchsorted(result[order], np.arange(size))]].reset_index(drop=True)
    table = table.assign(
        failed=table["status"].isin(FAILURES),
        median_us=rows["median_us"]
        .astype(float)
        .where(is_counted)
        .groupby(result)
        .median()
        .where((table["status"] == OK) & (table["timer"] != INTERPRETER)),
        rows=np.bincount(result, minlength=size),
        failed_rows=counts(failed),
        rechecks=counts(rechecked),
    )
    for name, statistic in PAIRED.items():
        if name in rows:  # A repeat that was refused a figure has cast doubt on those of the others.
            values = rows[name].astype(float).where(is_counted)
            is_complete = counts(is_counted & values.isna().to_numpy()) == 0
            table[name] = values.groupby(result).agg(statistic).where(is_complete & (table["status"] == OK))
    if "uncertainty" in rows:
        repeats = rows.loc[is_counted, ["median_us", "uncertainty"]].astype(float).groupby(result[is_counted])
        scatter = (
            (repeats["median_us"].max() - repeats["median_us"].min()) / 2 / repeats["median_us"].median()
        )
        table["noise"] = np.fmax(scatter, repeats["uncertainty"].max())
    if "kernels" in rows:
        has_final_status = table["status"].to_numpy(object)[result] == status.to_numpy(object)
        table["kernels"] = _commonest_kernels(rows["kernels"], result, has_final_status, size)
    return FoldedResults(table, result, is_counted)


def _has_commonest_timer(timers: pd.Series, result: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """Marks the passing rows that have their result's commonest timer.

    A tie goes to the timer that misses less work.
    """
    votes = pd.DataFrame({"result": result, "timer": timers.fillna("")})
    tally = votes[passed].groupby(["result", "timer"]).size().reset_index(name="rows")
    tally["width"] = tally["timer"].map(_TIMER_WIDTHS).fillna(0)
    chosen = tally.sort_values(["rows", "width"], kind="stable").groupby("result")["timer"].last()
    return passed & (chosen.reindex(result).to_numpy(object) == votes["timer"].to_numpy(object))


def _commonest_kernels(kernels: pd.Series, result: np.ndarray, votes: np.ndarray, size: int) -> pd.Series:
    """Each result takes the list of kernels that most of its voting rows have, or None if none has a list."""
    votes = votes & kernels.notna().to_numpy()
    tallies: defaultdict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for number, names in zip(result[votes].tolist(), kernels[votes], strict=True):
        tallies[number][tuple(names)] += 1
    return pd.Series(
        [tallies[number].most_common(1)[0][0] if number in tallies else None for number in range(size)],
        dtype=object,
    )


def has_other_timer(results: pd.DataFrame, backends: Sequence[str]) -> pd.Series:
    """Marks the times that cannot be ranked, because their timer is not that of their case's first time.

    The first time is that of the first of `backends` that has one, and of its base if that has one.
    """
    timed = results[results["median_us"].notna()].fillna({"timer": ""})
    timed = timed.sort_values("implementation", kind="stable")
    timed = timed.sort_values("implementation", key=lambda names: names.map(place_among_bases), kind="stable")
    timed = timed.sort_values("backend", key=lambda names: names.map(backends.index), kind="stable")
    first = timed.groupby(["key", "kind"], dropna=False)["timer"].transform("first")
    return (timed["timer"] != first).reindex(results.index, fill_value=False)


def is_ever_wrong(results: pd.DataFrame) -> pd.Series:
    """Marks the results of each kernel that gave a wrong answer for some case of the same op."""
    kernel_of_op = [results[name] for name in ("op", "kind", "backend", "implementation")]
    return (results["status"] == MISMATCH).groupby(kernel_of_op, dropna=False).transform("any")


def place_among_bases(implementation: str | None) -> int:
    """Returns a number that sorts the implementation which speed-ups are over before the others."""
    return _BASES.index(implementation) if implementation in _BASES else len(_BASES)


def as_frame(rows: pa.Table) -> pd.DataFrame:
    """Returns stored rows for pandas. Integers stay exact, where pandas would round a large seed beside a None."""
    return rows.to_pandas(integer_object_nulls=True)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns the results as plain values, with None for what is missing, and each result's number as `result`."""
    return pa.Table.from_pandas(table.rename_axis("result").reset_index(), preserve_index=False).to_pylist()


def _with_kernel_names(rows: pd.DataFrame) -> pd.DataFrame:
    """Gives a repeat that failed before its implementation was chosen the name that the other repeats ran."""
    nameless = rows["implementation"].isna() & rows["status"].isin(FAILURES)
    if not nameless.any():
        return rows
    chosen = ["implementation", "config"]
    names = rows[chosen].mask(rows["implementation"].isna())
    found = names.groupby([rows[name] for name in ("key", "kind", "backend")], dropna=False).transform(
        "first"
    )
    return rows.assign(
        **{name: rows[name].mask(nameless & found[name].notna(), found[name]) for name in chosen}
    )


def backend_order(stated: Sequence[str], present: Collection[str]) -> list[str]:
    """Returns the backends in the order in which they are shown. Speed-ups are over the first, which is eager if it
    ran.
    """
    return [name for name in dict.fromkeys(["eager", *stated, *sorted(present)]) if name in present]
