"""The kernels of a run that are worth caching: those that passed, or of a tuning run, the winners."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import pyarrow.parquet as pq

from farm.errors import FarmError
from farm.status import OK
from farm.store.location import explained, open_location
from farm.store.reading import MANIFEST, RESULTS, find_run
from farm.tune.outcomes import is_tuning_run, outcomes
from farm.tune.trials import Candidate

_COLUMNS = (
    *("key", "command", "count", "file", "line", "threads"),
    *("backend", "implementation", "config", "status", "median_us"),
)

Row = Mapping[str, Any]


@dataclass
class Kernels:
    """Those of one case."""

    record: Row
    """A row that passed."""
    seconds: float = 0.0
    """Count times the quickest time."""
    by_backend: dict[str, list[Candidate]] = field(default_factory=dict)
    """Empty for a backend that was tried in vain."""
    is_tuned: bool = False


def is_run(source: str, results: str) -> bool:
    path = os.path.expanduser(source)
    if "://" in source or os.path.isdir(path) or path.endswith(".parquet") or PurePath(path).name == MANIFEST:
        return True
    if source == "-" or os.path.exists(path):
        return False
    return not PurePath(source).suffix or os.path.isdir(os.path.join(results, source))


def kernels_of_run(source: str, results: str) -> dict[str, Kernels]:
    """By key. Cases on which nothing passed are left out."""
    winners = None
    if _is_lone_file(source):
        rows = _rows_of_file(source)
    else:
        run = find_run(source, results)
        rows = run.rows(_COLUMNS).to_pylist()
        if is_tuning_run(run):
            winners = {(outcome.key, outcome.winner) for outcome in outcomes(run)}
    passed = sorted(
        (row for row in rows if row["status"] == OK), key=lambda row: row["median_us"] or float("inf")
    )
    if not passed:
        raise FarmError(f"{source} has no row that passed, so there is nothing to cache")
    cases: dict[str, Kernels] = {}
    for row in passed:
        case = cases.setdefault(row["key"], Kernels(row, row["count"] * (row["median_us"] or 0) / 1e6))
        case.is_tuned = winners is not None
        if winners is None or (row["key"], Candidate.in_row(row)) in winners:
            case.by_backend.setdefault(row["backend"], []).append(Candidate.in_row(row))
    for row in rows:
        if row["key"] in cases:
            cases[row["key"]].by_backend.setdefault(row["backend"], [])
    return cases


def _is_lone_file(source: str) -> bool:
    """Results that were copied out of their run's folder."""
    if not source.endswith(".parquet"):
        return False
    file = open_location(source)
    with explained("read", file):
        return file.name != RESULTS or not (file.parent / MANIFEST).exists()


def _rows_of_file(source: str) -> list[Row]:
    file = open_location(source)
    with explained("read", file), file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        if missing := set(_COLUMNS) - set(parquet.schema_arrow.names):
            hint = "; a tuning database goes after --tuning-db" * ("verdict" in parquet.schema_arrow.names)
            raise FarmError(f"{file} is not a run's results: it has no column {min(missing)}{hint}")
        return parquet.read(list(_COLUMNS), use_threads=False).to_pylist()
