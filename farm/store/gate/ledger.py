"""What the gate remembers after a night: each case's verdict, its baseline, and that night's processes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from farm.stats.across_processes import Processes
from farm.store.gate.records import COLUMNS, LedgerHeader, as_arrow, read_record, write_record
from farm.store.location import Location

AT_BASELINE = ("status", "implementation", "config", "timer", "kernels", "answer")
"""The ledger keeps these columns as `base_NAME`.

`base_status` is empty for a case that has never passed, unless its failure was accepted.
"""
_BEYOND_VERDICTS = ["kernels", "answer", *(f"base_{name}" for name in AT_BASELINE)]
TABLE = [*COLUMNS, *_BEYOND_VERDICTS]

_SIDES = ("baseline", "night")
_TIMES = ("median_us", "min_us", "control_us")


@dataclass(frozen=True)
class Ledger:
    """A Ledger holds the state of the gate after one night. Each of its parts has one row for each case."""

    table: pd.DataFrame
    baseline: Processes
    night: Processes

    def only(self, kept: np.ndarray) -> "Ledger":
        """Returns a ledger of the cases for which `kept` is true."""
        rows = np.flatnonzero(kept)
        table = self.table.iloc[rows].reset_index(drop=True)
        return Ledger(table, self.baseline.take(rows), self.night.take(rows))


def empty_ledger() -> Ledger:
    """Returns the ledger that a series has before its first night."""
    nothing = Processes(*np.empty((3, 0, 1)))
    return Ledger(pd.DataFrame(columns=TABLE), nothing, nothing)


def verdicts_only(verdicts: pd.DataFrame) -> Ledger:
    """Returns a ledger without times. A paired night uses this, because it needs no baseline."""
    nothing = Processes(*np.full((3, len(verdicts), 1), np.nan))
    return Ledger(verdicts.assign(**dict.fromkeys(_BEYOND_VERDICTS)), nothing, nothing)


def write_ledger(file: Location, ledger: Ledger, header: LedgerHeader) -> None:
    """Writes a ledger as one Parquet file."""
    columns = as_arrow(ledger.table[TABLE])
    for side in _SIDES:
        processes = getattr(ledger, side)
        present = np.isfinite(processes.medians)
        offsets = pa.array(np.concatenate([[0], np.cumsum(processes.count)]), pa.int32())
        for name, matrix in zip(_TIMES, processes.matrices(), strict=True):
            times = pa.array(np.exp(matrix[present]), pa.float32(), from_pandas=True)
            columns[f"{side}_{name}"] = pa.ListArray.from_arrays(offsets, times)
    write_record(file, columns, header)


def read_ledger(file: Location) -> Ledger:
    """Reads a ledger that `write_ledger` wrote."""
    lists = [f"{side}_{name}" for side in _SIDES for name in _TIMES]
    stored, _ = read_record(file, LedgerHeader, [*TABLE, *lists])
    baseline, night = (Processes(*(_logs(stored[f"{side}_{name}"]) for name in _TIMES)) for side in _SIDES)
    return Ledger(stored.select(TABLE).to_pandas(), baseline, night)


def _logs(lists: pa.ChunkedArray) -> np.ndarray:
    """Returns the logarithms of the times as a matrix, in which short rows are padded with NaN."""
    lengths = pc.list_value_length(lists).to_numpy()
    matrix = np.full((len(lengths), lengths.max(initial=1)), np.nan)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = np.log(pc.list_flatten(lists).to_numpy())
    return matrix
