"""The columns of a result row."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from farm.core.status import OK, STATUSES

FORMAT_VERSION = 2

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("key", "op", "direction", "dtype", "command"), _TEXT),
        "count": _WHOLE,
        "file": _TEXT,
        "line": _WHOLE,
        **dict.fromkeys(("target", "backend", "implementation", "config"), _TEXT),
        "tuned": pa.bool_(),
        "repeat": _WHOLE,
        "stage": _TEXT,
        "race": _WHOLE,
        "role": _TEXT,
        "status": _TEXT,
        "message": _TEXT,
        **dict.fromkeys(("median_us", "min_us", "spread", "uncertainty"), _REAL),
        "samples_us": pa.list_(_REAL),
        "loops": _WHOLE,
        **dict.fromkeys(("pair_ratio", "pair_error"), _REAL),
        **dict.fromkeys(("control_us", "launch_us", "clock_mhz"), _REAL),
        "throttled_samples": _WHOLE,
        "other_processes": _WHOLE,
        "steady": pa.bool_(),
        **dict.fromkeys(("stop_reason", "timer", "cache_state"), _TEXT),
        "kernels": pa.list_(_TEXT),
        "check": _TEXT,
        "checked_calls": _WHOLE,
        "implausible": pa.bool_(),
        **dict.fromkeys(("rms_error", "max_error", "rms_limit", "max_limit", "tolerance_scale"), _REAL),
        **dict.fromkeys(("flops", "bytes", "flops_per_s", "bytes_per_s", "build_s"), _REAL),
        **dict.fromkeys(("cache", "binary", "solution", "autotuners"), _TEXT),
        "seed": _WHOLE,
        **dict.fromkeys(("host", "device", "kind"), _TEXT),
        "process": _WHOLE,
        "threads": _WHOLE,
        "environment": _TEXT,
        "software": _TEXT,
        "finished_at": pa.timestamp("ms", "UTC"),
        "position": _WHOLE,
        "job": _TEXT,
        "batch": _WHOLE,
    },
    metadata={"farm.format_version": str(FORMAT_VERSION)},
)


def encode_part(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Rows as one Parquet file. A column that a row leaves out is null."""
    for row in rows:
        if row["status"] not in STATUSES:
            raise ValueError(f"{row['status']} is not a status")
        if row["status"] != OK and row.get("median_us") is not None:
            raise ValueError(f"a {row['status']} row cannot carry a time")
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()
