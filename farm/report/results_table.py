"""Builds the report's table of results, with the rows and samples behind each."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from farm.analysis.case_identity import KERNEL
from farm.analysis.labels import labels
from farm.analysis.results import as_frame, fold
from registry.implementations import EMULATED

_WORST = ["rms_error", "max_error"]
_TYPICAL = ["spread", "build_s"]


@dataclass(frozen=True)
class ResultsTable:
    """A ResultsTable holds the folded results of a run, and what they were folded from."""

    table: pd.DataFrame
    """The results are numbered from 0 in the order of the input. Only a result that never failed has a time."""
    rows: pd.DataFrame
    """These are the rows behind the results, in the same order."""
    samples: pa.ChunkedArray
    """This holds the samples of each of those rows."""

    @property
    def result_of_row(self) -> np.ndarray:
        """Returns the number of each row's result."""
        return np.repeat(np.arange(len(self.table)), self.table["rows"])


def results_table(stored: pa.Table) -> ResultsTable:
    """Folds the stored rows. A result gets the worst errors of its rows, and their median spread and build time."""
    rows = as_frame(stored.drop_columns("samples_us"))
    folded = fold(rows)
    order = np.argsort(folded.result_of_row, kind="stable")
    table, grouped = folded.table.rename_axis("result"), rows.groupby(folded.result_of_row)
    table[KERNEL] = table[KERNEL].fillna("")
    table[_WORST] = grouped[_WORST].max()
    table[_TYPICAL] = grouped[_TYPICAL].median()
    table.loc[table["failed"], "spread"] = np.nan
    samples = stored["samples_us"].take(pa.array(order, pa.int64()))
    return ResultsTable(
        with_medians(table, table["median_us"]), rows.iloc[order].reset_index(drop=True), samples
    )


def with_medians(table: pd.DataFrame, medians_us: pd.Series) -> pd.DataFrame:
    """Returns the table with these times, and with the totals and rates that follow from them."""
    medians_us = medians_us.mask(table["failed"])
    # An emulation's rates would be read as the hardware's.
    seconds = medians_us.where((medians_us > 0) & (table["implementation"] != EMULATED)) / 1e6
    return table.assign(
        median_us=medians_us,
        total_us=table["count"] * medians_us,
        flops_per_s=table["flops"] / seconds,
        bytes_per_s=table["bytes"] / seconds,
    )


def with_names(table: pd.DataFrame) -> pd.DataFrame:
    """Adds a `label`, and an `address` that means the same case, kernel and device in any run's page."""
    names = labels(table[["key", "op", "direction", "dtype", "command"]].to_dict("records"))  # type: ignore[arg-type]
    kernels = zip(*(table[name].tolist() for name in KERNEL), strict=True)
    suffixes = pd.Series(
        [f"-{zlib.crc32(ascii(kernel).encode()):08x}" for kernel in kernels], table.index, str
    )
    return table.assign(label=table["key"].map(names), address=table["key"] + suffixes)


def result_numbers(table: pd.DataFrame) -> dict[tuple[str, ...], int]:
    """Returns each result's number by its values of the `KERNEL` columns."""
    return dict(
        zip(zip(*(table[name].tolist() for name in KERNEL), strict=True), table.index.tolist(), strict=True)
    )
