"""Builds the data that the page's scripts read. It is stored by column, since 50,000 objects would be slow to parse."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from farm.analysis.results import records
from farm.core.command_line import farm_command
from farm.core.manifest import Manifest
from farm.report.flag_spellings import flag_spellings
from farm.report.results_table import ResultsTable

_TEXTS = (
    *("key", "command", "op", "direction", "dtype", "file", "kind", "backend", "implementation", "config"),
    *("status", "message", "timer", "cache_state", "bound", "verdict", "note", "run_with"),
    *("label", "address", "kernels", "guessed", "doubts"),
)
_EXACT = ("count", "line", "rows", "failed_rows", "search", "failed", "is_excused", "base_rows")
_ROUNDED = (
    *("median_us", "total_us", "spread", "build_s"),
    *("flops", "bytes", "flops_per_s", "bytes_per_s", "of_roof"),
    *("rms_error", "max_error", "rms_limit", "max_limit", "gain", "ratio", "low", "high", "base_us"),
    *("speedup", "speedup_low", "speedup_high", "own_share", "counted"),
)
ROW_TEXTS = ("status", "host", "stop_reason", "timer", "left_out")
_KERNEL = ["target", "kind", "backend", "implementation", "config"]
STEPS_PER_DOUBLING = 2048
"""A sample is stored as its ratio to the row's median, which this keeps to 0.02%."""

_MOST_SAMPLES = 1_000_000
_FEWEST_PER_ROW = 17  # This is 4n + 1, so that both ends and the quartiles are among the samples.
_OFFSET = 1 << 15


def payload(results: ResultsTable, table: pd.DataFrame, manifest: Manifest) -> tuple[dict[str, Any], bytes]:
    """Returns the scripts' data, and the packed samples.

    `table` is the table of `results`, with the columns that the page's sections added.
    """
    kernels = table["kernels"].map(json.dumps, na_action="ignore")
    table = table.assign(run_with=_farm_commands(table, manifest), kernels=kernels)
    taken, kept, samples = packed_samples(results)
    rows = results.rows
    return {
        "results": len(table),
        "columns": {
            **{name: _texts(table[name]) for name in _TEXTS if name in table},
            **{name: table[name].tolist() for name in _EXACT if name in table},
            **{name: round_values(table[name]) for name in _ROUNDED if name in table},
        },
        "rows": {
            "median_us": round_values(rows["median_us"]),
            "taken": taken.tolist(),
            "kept": kept.tolist(),
            **{name: _texts(rows[name]) for name in ROW_TEXTS if name in rows},
        },
        "flags": flag_spellings(table["command"]),
        "steps_per_doubling": STEPS_PER_DOUBLING,
    }, samples


def round_values(values: Any) -> list[float | str | None]:
    """Rounds to five digits. A wrong kernel's error can be infinite, which JSON cannot hold, so that becomes text."""
    return [
        None if value != value else "Infinity" if abs(value) == np.inf else float(f"{value:.5g}")
        for value in np.asarray(values, float).tolist()
    ]


def _texts(column: pd.Series) -> dict[str, list[Any]]:
    codes, values = pd.factorize(column.fillna(""))
    return {"codes": codes.tolist(), "values": values.tolist()}


def _farm_commands(table: pd.DataFrame, manifest: Manifest) -> list[str]:
    # The command for a judge's answer names the texts in the run.
    columns = [*_KERNEL, "file"] if manifest.plan == "judge" else _KERNEL
    kernels = table[columns].fillna("")
    commands = [farm_command(kernel, manifest) for kernel in records(kernels.drop_duplicates())]
    by_result = [commands[number] for number in kernels.groupby(columns, sort=False).ngroup().tolist()]
    for row in records(table.reset_index(drop=True).query("failed")):
        by_result[row["result"]] = farm_command(row, manifest)
    return by_result


def packed_samples(results: ResultsTable) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Returns each row's number of samples, how many are kept, and the kept ones in rising order as 16-bit
    integers.

    A large run keeps only some of each row's samples.
    """
    taken = pc.list_value_length(results.samples).fill_null(0).to_numpy().astype(np.int64)
    samples = pc.list_flatten(results.samples).to_numpy()
    row = np.repeat(np.arange(len(taken)), taken)
    with np.errstate(all="ignore"):  # A device's timer can read zero.
        steps = np.log2(samples / results.rows["median_us"].to_numpy()[row]) * STEPS_PER_DOUBLING
    codes = np.nan_to_num(steps).clip(-_OFFSET, _OFFSET - 1).round().astype(np.int64) + _OFFSET
    ordered = np.sort(row << 16 | codes)

    share = max(_FEWEST_PER_ROW, _MOST_SAMPLES // max(len(taken), 1) // 4 * 4 + 1)
    kept = taken if len(samples) <= _MOST_SAMPLES else np.minimum(taken, share)
    row = np.repeat(np.arange(len(kept)), kept)
    place = np.arange(len(row)) - _starts(kept)[row]
    rank = np.rint(place * (taken[row] - 1) / np.maximum(kept[row] - 1, 1)).astype(np.int64)
    chosen = (ordered[_starts(taken)[row] + rank] & 0xFFFF) - _OFFSET
    return taken, kept, chosen.astype("<i2").tobytes()


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
