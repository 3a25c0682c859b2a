"""Series of nights under the results folder.

A series is a folder of numbered entries. Each holds the whole state of the gate after one night or one
acceptance and is written in one step, so a night reads only the latest and an interrupted night leaves none.
"""

import contextlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from farm.errors import FarmError
from farm.regress.records import read_record, verdicts_header
from farm.regress.verdicts import VERDICTS
from farm.store.lease import Lease
from farm.store.location import Location, explained
from farm.store.reading import StoredRun

HISTORY_FOLDER = "nightly-history"

_ENTRY = re.compile(r"([0-9]{6,})\.parquet")
_READERS = 8  # an object store answers slowly, but many at once


@dataclass(frozen=True)
class Series:
    location: Location

    @property
    def name(self) -> str:
        return self.location.name

    def numbers(self) -> list[int]:
        with explained("read", self.location):
            return sorted(int(match[1]) for match in map(_ENTRY.fullmatch, self.location.names()) if match)

    def entry(self, number: int) -> Location:
        return self.location / f"{number:06d}.parquet"

    def latest(self) -> int:
        """0 before the first night."""
        return max(self.numbers(), default=0)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps out any other night or acceptance, which would write the same entry."""
        with explained("write to", self.location):
            lease = Lease(self.location)
        try:
            yield
        finally:
            lease.release()


def series_named(results: Location, name: str) -> Series:
    if "/" in name or name.startswith(".") or not name.isprintable():
        raise FarmError(f"--series {name!r} must be a plain folder name")
    return Series(results / HISTORY_FOLDER / name)


def all_series(results: Location) -> list[Series]:
    with explained("read", results / HISTORY_FOLDER):
        return [Series(results / HISTORY_FOLDER / name) for name in (results / HISTORY_FOLDER).names()]


def series_of(run: StoredRun, header: dict[str, Any]) -> Series:
    return series_named(run.location.parent, header["series"])


@dataclass(frozen=True)
class History:
    """Each matrix has a row for each case and a column for each night, oldest first."""

    series: str
    nights: list[str]
    created: list[str]
    """ISO 8601, in UTC."""
    median_us: np.ndarray
    baseline_us: np.ndarray
    verdicts: np.ndarray
    """Places in `VERDICTS`, and -1 on a night that did not have the case."""


def case_history(run: StoredRun, cases: pd.DataFrame, most_nights: int) -> History | None:
    """The latest nights up to this one. None for a run that is no night, or was moved away from its history."""
    header = verdicts_header(run)
    if header is None:
        return None
    series = series_of(run, header)
    numbers = [number for number in series.numbers() if number <= header["entry"]][-most_nights:]
    columns = ["key", "backend", "kind", "implementation", "new_us", "base_us", "verdict"]
    with ThreadPoolExecutor(_READERS) as readers:
        entries = list(readers.map(lambda number: read_record(series.entry(number), columns), numbers))
    entries = [(table, entry) for table, entry in entries if "accepted" not in entry]
    if not entries or entries[-1][1]["night"] != header["comparison"]["new"]:
        return None
    identity = entries[-1][1]["identity"]
    wanted = _joined(pa.Table.from_pandas(cases[identity].astype(object)), identity)
    times, baselines, verdicts = [], [], []
    for table, _ in entries:
        found = table.take(pc.index_in(wanted, _joined(table, identity)))
        times.append(found["new_us"].to_numpy())
        baselines.append(found["base_us"].to_numpy())
        verdicts.append(pc.index_in(found["verdict"], pa.array(VERDICTS)).fill_null(-1).to_numpy())
    nights, created = ([entry[name] for _, entry in entries] for name in ("night", "created"))
    return History(series.name, nights, created, *map(np.column_stack, (times, baselines, verdicts)))


def _joined(table: pa.Table, columns: list[str]) -> pa.Array:
    texts = (table[name].cast(pa.string()).fill_null("") for name in columns)
    return pc.binary_join_element_wise(*texts, "\n").combine_chunks()
