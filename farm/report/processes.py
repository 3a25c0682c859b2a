"""Finds the processes behind each verdict: those that its time leaves out, and those of its base side."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.case_identity import KERNEL, identity_in_comparison
from farm.analysis.judging import TIMES, is_measurement, reasons_left_out
from farm.analysis.results import as_frame
from farm.core.status import OK
from farm.core.trials import BASE
from farm.core.verdicts import SAME
from farm.report.payload import ROW_TEXTS
from farm.report.results_table import ResultsTable
from farm.store.runs.reading import StoredRun

_MOST_WITH_BASE = 2000
_READ = list(dict.fromkeys([*KERNEL, *TIMES, *ROW_TEXTS, "job", "stage", "repeat", "samples_us"]))


def with_processes(
    run: StoredRun, base: StoredRun | None, results: ResultsTable, table: pd.DataFrame
) -> tuple[ResultsTable, pd.DataFrame]:
    """Returns the results with the base side's rows after their own, and the table. `table` has the verdicts.

    The rows gain `left_out`, which says why a process does not count. The table gains `base_rows`, and `counted`,
    which is the number of processes in a result's time. It is missing if the time came from other rows.
    """
    rows, result = results.rows, results.result_of_row
    is_timed = (rows["status"] == OK) & (rows["timer"] == table["timer"].to_numpy()[result])
    reasons, times_us = reasons_left_out(rows, result, is_timed.to_numpy(bool), len(table))
    is_explained = np.isclose(times_us, table["new_us"])
    counted = np.bincount(result[is_timed & (reasons == "")], minlength=len(table))
    rows = rows.assign(left_out=np.where(is_explained[result], reasons, ""))
    table = table.assign(counted=np.where(is_explained, counted, np.nan))
    if base is None and not run.is_paired:  # A night's baseline keeps no samples.
        return replace(results, rows=rows), table

    stored = (base or run).rows([name for name in _READ if name != "left_out"])
    base_rows = _base_rows(run, base, as_frame(stored.drop_columns("samples_us")), results, table)
    samples = pc.take(stored["samples_us"], pa.array(base_rows.index, pa.int64()))
    return replace(
        results,
        rows=pd.concat([side[["median_us", *ROW_TEXTS]] for side in (rows, base_rows)], ignore_index=True),
        samples=pa.chunked_array([*results.samples.chunks, *samples.chunks], results.samples.type),
    ), table.assign(base_rows=np.bincount(base_rows["result"], minlength=len(table)))


def _base_rows(
    run: StoredRun, base: StoredRun | None, rows: pd.DataFrame, results: ResultsTable, table: pd.DataFrame
) -> pd.DataFrame:
    """Returns the base side's timed rows, in the order of their `result`. Each keeps its place in `rows` as its index.

    A large run keeps them only for the cases that changed or cost most.
    """
    own = results.rows.assign(result=results.result_of_row)
    if base is None:
        rows, identity = rows[rows["stage"] == BASE], ["job"]
    else:
        rows = rows[is_measurement(rows)]
        identity = identity_in_comparison([base.manifest, run.manifest], [rows, own])
    compared = table[table["ratio"].notna()].assign(is_same=table["verdict"] == SAME)
    chosen = compared.sort_values(["is_same", "total_us"], ascending=[True, False]).index[:_MOST_WITH_BASE]
    links = own.loc[own["result"].isin(chosen), [*identity, "result"]].drop_duplicates(identity)
    rows = rows[rows["status"] == OK].rename_axis("place").reset_index().merge(links, on=identity)
    rows = rows.sort_values(["result", "repeat"], kind="stable").set_index("place")
    result = rows["result"].to_numpy()
    # In a pair, the base's time follows from the pairs' ratios and not from these medians.
    reasons, times_us = reasons_left_out(rows, result, np.ones(len(rows), bool), len(table))
    is_explained = np.isclose(times_us, table["base_us"]) & (base is not None)
    return rows.assign(left_out=np.where(is_explained[result], reasons, ""))
