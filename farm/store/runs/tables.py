"""Decodes, joins and orders the tables that a run's files hold."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from farm.core.errors import FarmError
from farm.store.location import Location
from farm.store.runs.schema import SCHEMA

_SHARED_NULLS = 1 << 14


def read_table(file: Location, columns: Sequence[str]) -> pa.Table:
    """Reads a file of rows. It is fetched whole, because a request for each column would take longer."""
    parquet = pq.ParquetFile(pa.BufferReader(file.read()))
    stored = set(parquet.schema_arrow.names)
    if missing := {"key", "status", "median_us", "job", "batch"} - stored:
        raise FarmError(f"{file} is not a farm result: it has no column {min(missing)}")
    return _conform(parquet.read([name for name in columns if name in stored], use_threads=False), columns)


def joined(tables: Sequence[pa.Table], columns: Sequence[str]) -> pa.Table:
    """Returns the rows of all the tables, which may be none, without copying them."""
    return pa.concat_tables(tables) if tables else _schema_of(tuple(columns)).empty_table()


def with_order(columns: Sequence[str]) -> list[str]:
    """Adds the columns that `latest_in_order` needs."""
    return list(dict.fromkeys([*columns, "job", "batch", "position", "repeat"]))


def rows_by_batch(table: pa.Table) -> dict[int, int]:
    """Returns how many rows each batch has."""
    batches, counts = np.unique(table["batch"].to_numpy(), return_counts=True)
    return dict(zip(batches.tolist(), counts.tolist(), strict=True))


def of_batches(table: pa.Table, batches: Sequence[int]) -> pa.Table:
    """Returns the rows of the given batches."""
    return table.filter(pc.is_in(table["batch"], pa.array(batches, pa.int64())))


def latest_in_order(table: pa.Table) -> Any:
    """Returns the indices of the rows that count, in input order. Of a job that ran twice, the later batch counts."""
    jobs = table["job"].combine_chunks().dictionary_encode().indices.to_numpy()
    batches = table["batch"].to_numpy()
    latest = np.full(len(table), -1)
    np.maximum.at(latest, jobs, batches)
    order = pc.sort_indices(
        table, [(column, "ascending") for column in ("position", "repeat", "job")]
    ).to_numpy()
    return order[(batches == latest[jobs])[order]]


def _conform(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Gives a table the current schema. Columns that were added after its file was written are null."""
    schema = _schema_of(tuple(columns))
    if table.schema.equals(schema):
        return table.replace_schema_metadata(schema.metadata)
    stored = {name for name in table.column_names if table[name].null_count < len(table)}
    arrays = [
        table[field.name] if field.name in stored else pa.nulls(len(table), field.type) for field in schema
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


@functools.cache
def _schema_of(columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema([SCHEMA.field(name) for name in columns], SCHEMA.metadata)


def with_shared_nulls(table: pa.Table) -> pa.Table:
    """Lets the empty columns of all parts share one buffer. About half of a run's columns are empty."""
    lengths = [min(_SHARED_NULLS, len(table) - start) for start in range(0, len(table), _SHARED_NULLS)]
    arrays = [
        pa.chunked_array([_nulls(column.type)[:length] for length in lengths], column.type)
        if column.null_count == len(table)
        else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(arrays, schema=table.schema)


@functools.cache
def _nulls(of: pa.DataType) -> pa.Array:
    return pa.nulls(_SHARED_NULLS, of)
