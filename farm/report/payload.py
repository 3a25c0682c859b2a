"""The data that the page's scripts read: columns, since 50,000 objects would be slow to parse."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from farm.report.entries import Entries, records
from farm.report.samples import STEPS_PER_DOUBLING, packed_samples
from farm.reproducing import farm_command

_TEXTS = (
    *("key", "command", "op", "direction", "dtype", "file", "kind", "backend", "implementation", "config"),
    *("status", "message", "timer", "cache_state", "bound", "verdict", "note", "run_with"),
)
_EXACT = ("count", "line", "rows", "failed_rows", "search")
_ROUNDED = (
    *(
        "median_us",
        "total_us",
        "spread",
        "build_s",
        "flops",
        "bytes",
        "flops_per_s",
        "bytes_per_s",
        "of_roof",
    ),
    *("rms_error", "max_error", "rms_limit", "max_limit", "gain", "ratio", "low", "high", "base_us"),
)
_KERNEL = ["target", "kind", "backend", "implementation", "config"]


def payload(
    entries: Entries, table: pd.DataFrame, manifest: Mapping[str, Any]
) -> tuple[dict[str, Any], bytes]:
    """`table` is that of the entries, with the columns that the sections added. The bytes are the samples."""
    table = table.assign(run_with=_farm_commands(table, manifest))
    taken, kept, samples = packed_samples(entries)
    rows = entries.rows
    return {
        "entries": len(table),
        "columns": {
            **{name: _texts(table[name]) for name in _TEXTS if name in table},
            **{name: table[name].tolist() for name in _EXACT if name in table},
            **{name: rounded(table[name]) for name in _ROUNDED if name in table},
        },
        "rows": {
            "median_us": rounded(rows["median_us"]),
            "taken": taken.tolist(),
            "kept": kept.tolist(),
            **{name: _texts(rows[name]) for name in ("status", "host", "stop_reason")},
        },
        "steps_per_doubling": STEPS_PER_DOUBLING,
    }, samples


def encoded(data: Mapping[str, Any]) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()


def rounded(values: Any) -> list[float | str | None]:
    """Five digits. JSON has no infinity, which a wrong kernel's error can be, so that goes as text."""
    return [
        None if value != value else "Infinity" if abs(value) == np.inf else float(f"{value:.5g}")
        for value in np.asarray(values, float).tolist()
    ]


def _texts(column: pd.Series) -> dict[str, list[Any]]:
    codes, values = pd.factorize(column.fillna(""))
    return {"codes": codes.tolist(), "values": values.tolist()}


def _farm_commands(table: pd.DataFrame, manifest: Mapping[str, Any]) -> list[str]:
    kernels = table[_KERNEL].fillna("")
    commands = [farm_command(kernel, manifest) for kernel in records(kernels.drop_duplicates())]
    return [commands[number] for number in kernels.groupby(_KERNEL, sort=False).ngroup().tolist()]
