"""Folds repeats into one result. The terminal, the report and the verdicts all go by this rule."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from farm.core.status import FAILURES, MISMATCH, OK
from farm.core.trials import INTERPRETER, RECHECK

KERNEL = ["key", "kind", "backend", "implementation", "config"]
"""One case, as one kernel ran it on one kind of device."""
FOLDED = (*KERNEL, "status", "median_us", "stage", "timer")
"""The columns that folding reads."""


@dataclass(frozen=True)
class Results:
    table: pd.DataFrame
    """Numbered from 0, in the order of the rows. Each is the row that decides its status, and has these too:
    `median_us` of all its repeats, unless it `failed` or was interpreted; and how many `rows`, `failed_rows` and
    `rechecks` it has.
    """
    result_of_row: np.ndarray


def fold(rows: pd.DataFrame, identity: Sequence[str] = KERNEL) -> Results:
    """Rows that agree in the `identity` columns are repeats. If any of them failed, so has the result."""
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
    order = np.lexsort((np.select([wrong, failed & ~is_cleared[result], passed], [0, 1, 2], 3), result))
    table = rows.iloc[order[np.searchsorted(result[order], np.arange(size))]].reset_index(drop=True)
    table = table.assign(
        failed=table["status"].isin(FAILURES),
        median_us=rows["median_us"]
        .astype(float)
        .groupby(result)
        .median()
        .where((table["status"] == OK) & (table["timer"] != INTERPRETER)),
        rows=np.bincount(result, minlength=size),
        failed_rows=counts(failed),
        rechecks=counts(rechecked),
    )
    return Results(table, result)


def folded_records(rows: pa.Table) -> list[dict[str, Any]]:
    return records(fold(rows.to_pandas()).table)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with None for what is missing, and the result's number as `result`."""
    return pa.Table.from_pandas(table.rename_axis("result").reset_index(), preserve_index=False).to_pylist()


def _with_kernel_names(rows: pd.DataFrame) -> pd.DataFrame:
    """A repeat that failed before its implementation was chosen belongs to the one that the others ran."""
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
    """For showing backends side by side. Speed-ups are over the first, which is eager if it ran."""
    return [name for name in dict.fromkeys(["eager", *stated, *sorted(present)]) if name in present]
