"""The gate's stored format: a Parquet file of cases, with what concerns them all as JSON in its metadata."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from farm.errors import FarmError
from farm.regress.judging import COLUMNS, case_verdicts
from farm.regress.verdicts import Change, Comparison
from farm.store.location import Location, explained
from farm.store.reading import StoredRun

FORMAT_VERSION = 1
VERDICTS_FILE = "verdicts.parquet"

_HEADER = b"farm.gate"
_TYPES = {
    **dict.fromkeys(("ratio", "low", "high", "base_us", "new_us"), pa.float64()),
    **dict.fromkeys(("base_processes", "new_processes", "count", "line"), pa.int64()),
    "fails_gate": pa.bool_(),
}


def as_arrow(table: pd.DataFrame) -> dict[str, pa.Array]:
    """Verdict columns, with the same types whatever values they happen to hold."""
    return {
        name: pa.array(table[name].astype(object), _TYPES.get(name, pa.string()), from_pandas=True)
        for name in table.columns
    }


def write_record(file: Location, columns: dict[str, pa.Array], header: dict[str, Any]) -> None:
    metadata = {_HEADER: json.dumps({"format_version": FORMAT_VERSION, **header})}
    with explained("write", file), file.writing() as stream:
        pq.write_table(pa.table(columns, metadata=metadata), stream, compression="zstd")


def read_record(file: Location, columns: Sequence[str] | None = None) -> tuple[pa.Table, dict[str, Any]]:
    advice = "" if file.name == VERDICTS_FILE else " Delete this entry to go on from the one before."
    with explained("read", file, advice), file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        try:
            header = json.loads(parquet.schema_arrow.metadata[_HEADER])
            newer = header["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError):
            raise FarmError(f"{file} is damaged, or is not farm's") from None
        if newer:
            raise FarmError(
                f"{file} has format version {header['format_version']}, and this farm reads up to "
                f"{FORMAT_VERSION}; upgrade farm"
            )
        if missing := set(columns or ()) - set(parquet.schema_arrow.names):
            raise FarmError(f"{file} is damaged: it has no column {min(missing)}")
        return parquet.read(columns, use_threads=False), header


def write_verdicts(run: Location, table: pd.DataFrame, comparison: Comparison, **header: Any) -> None:
    summary = {name: getattr(comparison, name) for name in ("base", "new", "min_effect", "notes", "settle")}
    summary["changes"] = [asdict(change) for change in comparison.changes]
    write_record(run / VERDICTS_FILE, as_arrow(table), {"comparison": summary, **header})


def verdicts_header(run: StoredRun) -> dict[str, Any] | None:
    """A night's `series`, `entry` in it and `previous` night; None for a run that has no verdicts."""
    file = run.location / VERDICTS_FILE
    with explained("read", file):
        return read_record(file, [])[1] if file.exists() else None


def stored_verdicts(run: StoredRun) -> Comparison | None:
    """What a night came to, against its baseline. None for other runs, and for a night that was interrupted."""
    if verdicts_header(run) is None:
        return None
    table, header = read_record(run.location / VERDICTS_FILE, COLUMNS)
    summary = header["comparison"]
    changes = [Change(**change) for change in summary["changes"]]
    return Comparison(**summary | {"changes": changes}, cases=case_verdicts(table.to_pandas()))
