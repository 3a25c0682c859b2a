"""Reads a run, finished or not."""

import contextlib
import functools
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from farm.core.errors import FarmError
from farm.core.manifest import Manifest
from farm.core.masking import masked
from farm.core.records import as_record, check_version
from farm.store.lease import has_live_writer
from farm.store.location import Location, explained, open_location
from farm.store.runs.schema import FORMAT_VERSION, SCHEMA
from registry.errors import suggestion

MANIFEST = "run.json"
RESULTS = "results.parquet"
PARTS = "parts"

_READERS = 8
_PARTS_PER_TABLE = 64
_SHARED_NULLS = 1 << 14


@dataclass(frozen=True)
class StoredRun:
    """A StoredRun gives access to the manifest and the rows of a run, which may be unfinished."""

    location: Location
    manifest: Manifest

    @property
    def state(self) -> str:
        """Returns `finished`, `running` or `interrupted`."""
        if self.manifest.state == "finished":
            return "finished"
        return "running" if has_live_writer(self.location) else "interrupted"

    @property
    def is_paired(self) -> bool:
        """Says whether the run measured two sides. If so, the rows of the stage `base` belong to the base side."""
        return self.manifest.plan in ("ab", "bisect") or (
            self.manifest.plan == "nightly" and bool(self.manifest.settings.base)
        )

    @property
    def is_tuning(self) -> bool:
        """Says whether `farm tune` made the run."""
        return self.manifest.plan == "tune"

    @property
    def rejected_lines(self) -> int:
        """Returns the number of input lines that were rejected."""
        return sum(file.rejected for file in self.manifest.inputs)

    def rows(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads the run's rows, with the given columns or with all of them."""
        if self.manifest.state == "finished" and not (self.location / RESULTS).exists():
            raise FarmError(f"{self.location} is a finished run, but its {RESULTS} is missing")
        return read_rows(self.location, columns)


def find_run(run: str | os.PathLike[str], results: str | os.PathLike[str] = "results") -> StoredRun:
    """Opens a run by its folder, its URI, one of its two files, or its name under `results`."""
    address = os.fspath(run)
    if os.path.basename(address) in (MANIFEST, RESULTS):
        address = os.path.dirname(address) or "."
    direct = open_location(address)
    with explained("read", direct):
        if (direct / MANIFEST).exists():
            return open_run(direct)
    if "/" in address:
        raise _not_a_run(direct)
    root = open_location(results)
    with explained("read", root):
        if (root / address / MANIFEST).exists():
            return open_run(root / address)
        for place in (root / address, direct):
            if place.exists():
                raise _not_a_run(place)
        raise FarmError(
            f"there is no run named {address} here or in {root}{suggestion(address, root.names())}"
        )


def _not_a_run(place: Location) -> FarmError:
    return FarmError(f"{place} is not a run, which is a folder with a {MANIFEST}")


def open_run(location: Location) -> StoredRun:
    """Opens the run in this folder by reading its manifest."""
    file = location / MANIFEST
    with explained("read", file):
        data = file.read()
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FarmError(f"{file} is damaged, or is not farm's: {error}") from None
    check_version(fields, FORMAT_VERSION, file)
    manifest = as_record(Manifest, fields, file)
    # An earlier farm stored the settings with their secrets, which must not reach a new report.
    return StoredRun(location, replace(manifest, settings=masked(manifest.settings)))


_DAMAGED_PART = (
    " If it is damaged, delete it: the rest of the run opens, and --resume measures its cases again."
)


def read_rows(run: Location, columns: Sequence[str] | None = None) -> pa.Table:
    """Returns every row, in the order of the input. If a job ran twice, only its later batch counts."""
    table, order = rows_and_order(run, columns)
    return table if order is None else table.take(order)


def rows_and_order(run: Location, columns: Sequence[str] | None = None) -> tuple[pa.Table, Any]:
    """Returns the rows as they are stored, and the indices of the rows that count, in input order.

    The indices are None if all rows count and are already in order.
    """
    wanted = SCHEMA.names if columns is None else list(columns)
    needed = _with_order(wanted)
    # Read the parts first, because compaction deletes a part only after the results file has its rows.
    with explained("read", run):
        names = (run / PARTS).names()
    parts = _read_parts([run / PARTS / name for name in names], needed)
    compacted = _conform(SCHEMA.empty_table(), needed)
    with explained("read", run / RESULTS), contextlib.suppress(FileNotFoundError):
        compacted = _read_file(run / RESULTS, needed)
    if not parts:
        return compacted.select(wanted), None
    loose = pa.concat_tables(parts)
    del parts
    if len(compacted):
        loose = loose.filter(pc.invert(pc.is_in(loose["batch"], compacted["batch"].unique())))
    table = pa.concat_tables([compacted, loose])
    del loose
    return table.select(wanted), _latest_in_order(table)


def part_location(run: Location, batch: int) -> Location:
    """Returns the file that holds one batch of an unfinished run."""
    return run / PARTS / f"{batch:013d}.parquet"


def read_batches(run: Location, batches: Iterable[int], columns: Sequence[str]) -> pa.Table:
    """Works like `read_rows`, but reads only the given batches of a live run. A lost batch has no part file."""
    needed = _with_order(columns)
    parts = _read_parts([part_location(run, batch) for batch in batches], needed)
    table = pa.concat_tables([_conform(SCHEMA.empty_table(), needed), *parts])
    return table.select(list(columns)).take(_latest_in_order(table))


def _with_order(columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*columns, "job", "batch", "position", "repeat"]))


def _read_parts(files: Sequence[Location], columns: Sequence[str]) -> list[pa.Table]:
    """Reads several parts at once, because an object store is slow to answer.

    The parts are joined, because many small tables are costly.
    """

    def read(file: Location) -> pa.Table | None:
        with explained("read", file, _DAMAGED_PART), contextlib.suppress(FileNotFoundError):
            return _read_file(file, columns)
        return None

    joined = []
    with ThreadPoolExecutor(_READERS) as readers:
        for start in range(0, len(files), _PARTS_PER_TABLE):
            parts = readers.map(read, files[start : start + _PARTS_PER_TABLE])
            if found := [part for part in parts if part is not None]:
                joined.append(_with_shared_nulls(pa.concat_tables(found).combine_chunks()))
    return joined


def _latest_in_order(table: pa.Table) -> Any:
    jobs = table["job"].combine_chunks().dictionary_encode().indices.to_numpy()
    batches = table["batch"].to_numpy()
    latest = np.full(len(table), -1)
    np.maximum.at(latest, jobs, batches)
    order = pc.sort_indices(
        table, [(column, "ascending") for column in ("position", "repeat", "job")]
    ).to_numpy()
    return order[(batches == latest[jobs])[order]]


def _read_file(file: Location, columns: Sequence[str]) -> pa.Table:
    with file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        stored = set(parquet.schema_arrow.names)
        if missing := {"key", "status", "median_us", "job", "batch"} - stored:
            raise FarmError(f"{file} is not a farm result: it has no column {min(missing)}")
        return _conform(
            parquet.read([name for name in columns if name in stored], use_threads=False), columns
        )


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


def _with_shared_nulls(table: pa.Table) -> pa.Table:
    """Lets the empty columns of all parts share one buffer. About half of a run's columns are empty."""
    if len(table) > _SHARED_NULLS:
        return table
    arrays = [
        _nulls(column.type)[: len(table)] if column.null_count == len(table) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(arrays, schema=table.schema)


@functools.cache
def _nulls(of: pa.DataType) -> pa.Array:
    return pa.nulls(_SHARED_NULLS, of)
