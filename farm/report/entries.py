"""Folds result rows into entries: one case, as one kernel ran it on one kind of device."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from farm.status import FAILURES, OK

IDENTITY = ["key", "kind", "backend", "implementation", "config"]
_WORST = ["rms_error", "max_error"]
_TYPICAL = ["median_us", "spread", "build_s"]


@dataclass(frozen=True)
class Entries:
    table: pd.DataFrame
    """Numbered from 0 in the order of the input. Only an entry that never failed has a time."""
    rows: pd.DataFrame
    """The rows behind them, ordered by their column `entry`."""
    samples: pa.ChunkedArray
    """Of each of those rows."""


def entries_of(stored: pa.Table) -> Entries:
    rows = stored.drop_columns("samples_us").to_pandas()
    rows[IDENTITY] = rows[IDENTITY].fillna("")
    rows["entry"] = rows.groupby(IDENTITY, sort=False).ngroup()
    order = np.argsort(rows["entry"].to_numpy(), kind="stable")
    rows = rows.iloc[order].reset_index(drop=True)
    rows["failed"] = rows["status"].isin(FAILURES)

    # One failure among passes is still a failure, so such a row speaks for its entry.
    rank = np.select([rows["failed"], rows["status"] == OK], [0, 1], 2)
    table = rows.iloc[np.lexsort((rank, rows["entry"]))].drop_duplicates("entry").set_index("entry")
    grouped = rows.groupby("entry")
    table[_WORST] = grouped[_WORST].max()
    table[_TYPICAL] = grouped[_TYPICAL].median()
    table["rows"] = grouped.size()
    table["failed_rows"] = grouped["failed"].sum()
    table.loc[table["failed"], "spread"] = np.nan
    samples = stored["samples_us"].take(pa.array(order, pa.int64()))
    return Entries(with_medians(table, table["median_us"]), rows, samples)


def with_medians(table: pd.DataFrame, medians_us: pd.Series) -> pd.DataFrame:
    """Sets the times, and all that follows from them."""
    medians_us = medians_us.mask(table["failed"])
    seconds = medians_us.where(medians_us > 0) / 1e6
    return table.assign(
        median_us=medians_us,
        total_us=table["count"] * medians_us,
        flops_per_s=table["flops"] / seconds,
        bytes_per_s=table["bytes"] / seconds,
    )


def entry_numbers(table: pd.DataFrame) -> dict[tuple[str, ...], int]:
    return dict(
        zip(zip(*(table[name].tolist() for name in IDENTITY), strict=True), table.index.tolist(), strict=True)
    )


def records(table: pd.DataFrame) -> list[dict]:
    """Plain values, with None for what is missing, and the entry's number as `entry`."""
    return pa.Table.from_pandas(table.reset_index(), preserve_index=False).to_pylist()
