"""The Parquet schema of result rows, which is derived from `Row`."""

from collections.abc import Sequence
from datetime import datetime
from typing import get_args, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq

from farm.core.masking import mask
from farm.core.rows import Row
from farm.core.status import OK, STATUSES

FORMAT_VERSION = 2

# A row that is being made gives its time stamp as milliseconds since 1970.
_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    list[float]: pa.list_(pa.float64()),
    list[str]: pa.list_(pa.string()),
    datetime: pa.timestamp("ms", "UTC"),
}

SCHEMA = pa.schema(
    {name: _ARROW_TYPES[(get_args(hint) or (hint,))[0]] for name, hint in get_type_hints(Row).items()},
    metadata={"farm.format_version": str(FORMAT_VERSION)},
)


def encode_part(rows: Sequence[Row]) -> bytes:
    """Encodes rows as one Parquet file. A column that a row leaves out is null, and its message is masked."""
    for row in rows:
        if row["status"] not in STATUSES:
            raise ValueError(f"{row['status']} is not a status")
        if row["status"] != OK and row.get("median_us") is not None:
            raise ValueError(f"a {row['status']} row cannot carry a time")
    rows = [row | Row(message=mask(text)) if (text := row.get("message")) else row for row in rows]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), sink, use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()
