"""Series of nights under the results folder.

A series is a folder of numbered ledgers. Each holds the whole state of the gate after one night or one
acceptance and is written in one step, so a night reads only the latest and an interrupted night leaves none.
"""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from farm.core.errors import FarmError
from farm.core.verdicts import VERDICTS
from farm.store.gate.records import LedgerHeader, read_record, verdicts_header
from farm.store.lease import Lease
from farm.store.location import Location, explained
from farm.store.runs.reading import StoredRun

HISTORY_FOLDER = "nightly-history"

_LEDGER = re.compile(r"([0-9]{6,})\.parquet")
_READERS = 8  # an object store answers slowly, but many at once


@dataclass(frozen=True)
class Series:
    location: Location

    @property
    def name(self) -> str:
        return self.location.name

    def numbers(self) -> list[int]:
        with explained("read", self.location):
            return sorted(int(match[1]) for match in map(_LEDGER.fullmatch, self.location.names()) if match)

    def ledger_file(self, number: int) -> Location:
        return self.location / f"{number:06d}.parquet"

    def latest(self) -> int:
        """0 before the first night."""
        return max(self.numbers(), default=0)

    def latest_header(self) -> LedgerHeader | None:
        return read_record(self.ledger_file(number), LedgerHeader)[1] if (number := self.latest()) else None

    def held(self) -> contextlib.closing[Lease]:
        """Keeps out any other night or acceptance, which would write the same ledger."""
        with explained("write to", self.location):
            return contextlib.closing(Lease(self.location))


def series_named(results: Location, name: str) -> Series:
    if "/" in name or name.startswith(".") or not name.isprintable():
        raise FarmError(f"--series {name!r} must be a plain folder name")
    return Series(results / HISTORY_FOLDER / name)


def all_series(results: Location) -> list[Series]:
    with explained("read", results / HISTORY_FOLDER):
        return [Series(results / HISTORY_FOLDER / name) for name in (results / HISTORY_FOLDER).names()]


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
    has_other_timer: np.ndarray
    """This marks the nights whose timer was not the case's latest. Their times are left out."""


def case_history(run: StoredRun, cases: pd.DataFrame, most_nights: int) -> History | None:
    """The latest nights up to this one. None for a run that is no night, or was moved away from its history."""
    header = verdicts_header(run)
    if header is None or header.series is None:
        return None
    series = series_named(run.location.parent, header.series)
    numbers = [number for number in series.numbers() if number <= header.entry][-most_nights:]
    columns = [
        "key",
        "backend",
        "kind",
        "implementation",
        "new_us",
        "base_us",
        "verdict",
        "timer",
        "base_timer",
    ]
    with ThreadPoolExecutor(_READERS) as readers:
        ledgers = readers.map(lambda n: read_record(series.ledger_file(n), LedgerHeader, columns), numbers)
        nights = [(table, night) for table, night in ledgers if night.accepted is None]
    if not nights or nights[-1][1].night != header.comparison.new:
        return None
    identity = nights[-1][1].identity
    wanted = _joined(pa.Table.from_pandas(cases[identity].astype(object)), identity)
    times, baselines, verdicts, timers, base_timers = [], [], [], [], []
    for table, _ in nights:
        found = table.take(pc.index_in(wanted, _joined(table, identity)))
        times.append(found["new_us"].to_numpy())
        baselines.append(found["base_us"].to_numpy())
        timers.append(found["timer"].to_numpy())
        base_timers.append(found["base_timer"].to_numpy())
        verdicts.append(pc.index_in(found["verdict"], pa.array(VERDICTS)).fill_null(-1).to_numpy())
    names, created = [each.night for _, each in nights], [each.created for _, each in nights]
    has_other_timer = _nights_with_other_timer(*map(np.column_stack, (times, timers, base_timers)))
    median_us, baseline_us = (
        np.where(has_other_timer, np.nan, np.column_stack(columns)) for columns in (times, baselines)
    )
    return History(
        series.name, names, created, median_us, baseline_us, np.column_stack(verdicts), has_other_timer
    )


def _nights_with_other_timer(times: np.ndarray, timers: np.ndarray, base_timers: np.ndarray) -> np.ndarray:
    """A night of format version 1 has no timer, and takes that of the baseline which the next nights used."""
    known = pd.DataFrame(np.where(pd.isna(timers), pd.DataFrame(base_timers).bfill(axis=1), timers))
    known = known.where(np.isfinite(times))
    return (known.notna() & known.ne(known.ffill(axis=1).iloc[:, -1], axis=0)).to_numpy(bool)


def _joined(table: pa.Table, columns: list[str]) -> pa.Array:
    texts = (table[name].cast(pa.string()).fill_null("") for name in columns)
    return pc.binary_join_element_wise(*texts, "\n").combine_chunks()
