"""Filters and sorts result rows."""

import functools
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from farm.core.errors import FarmError, check_choice, log
from farm.core.status import FAILURES, STATUSES
from registry.errors import suggestion

_SEARCHED = ("command", "key", "file", "kind", "implementation", "message")


def filter_rows(rows: pa.Table, wanted: Mapping[str, Sequence[str] | None], texts: Sequence[str]) -> pa.Table:
    """Returns the rows that have one of the wanted values in each column, and that contain every text."""
    for column, values in wanted.items():
        present = sorted(rows[column].drop_null().unique().to_pylist()) if values else []
        if column != "status" and (absent := set(values or ()) - set(present)):
            log.warning("no row has %s %s; there are: %s", column, min(absent), ", ".join(present) or "none")
    for column, values in wanted.items():
        if values:
            allowed = _statuses(values) if column == "status" else values
            rows = rows.filter(pc.is_in(rows[column], pa.array(allowed)))
    for text in texts:
        found = [pc.match_substring(rows[column], text).fill_null(False) for column in _SEARCHED]
        rows = rows.filter(functools.reduce(pc.or_, found))
    return rows


def _statuses(names: Sequence[str]) -> list[str]:
    for name in names:
        check_choice(name, (*STATUSES, "failed"), "unknown status")
    return [*names, *(FAILURES if "failed" in names else ())]


def sort_rows(rows: pa.Table, column: str | None, *, descending: bool) -> pa.Table:
    """Sorts the rows by a column. Rows without a value come last in both directions."""
    if column is None:
        return rows
    sortable = [field.name for field in rows.schema if not pa.types.is_list(field.type)] + ["total"]
    if column not in sortable:
        raise FarmError(f"cannot sort by {column}{suggestion(column, sortable)}")
    counts = rows["count"].cast(pa.float64(), safe=False)
    values = pc.multiply(rows["median_us"], counts) if column == "total" else rows[column]
    return rows.take(pc.array_sort_indices(values, order="descending" if descending else "ascending"))
