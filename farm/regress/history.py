"""Series of nights under the results folder.

A series is a folder of numbered entries. Each holds the whole state of the gate after one night or one
acceptance and is written in one step, so a night reads only the latest and an interrupted night leaves none.
"""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from farm.errors import FarmError
from farm.regress.records import read_record, verdicts_header
from farm.regress.verdicts import CaseVerdict, HistoryPoint
from farm.store.location import Location, explained
from farm.store.reading import StoredRun

HISTORY_FOLDER = "nightly-history"

CaseIdentity = tuple[str, str, str, str | None]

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


def series_named(results: Location, name: str) -> Series:
    if "/" in name or name.startswith(".") or not name.isprintable():
        raise FarmError(f"--series {name!r} must be a plain folder name")
    return Series(results / HISTORY_FOLDER / name)


def all_series(results: Location) -> list[Series]:
    with explained("read", results / HISTORY_FOLDER):
        return [Series(results / HISTORY_FOLDER / name) for name in (results / HISTORY_FOLDER).names()]


def series_of(run: StoredRun, header: dict[str, Any]) -> Series:
    return series_named(run.location.parent, header["series"])


def case_identity(case: CaseVerdict) -> CaseIdentity:
    return case.key, case.backend, case.kind, case.implementation


def case_history(run: StoredRun, nights: int = 90) -> dict[CaseIdentity, list[HistoryPoint]]:
    """The latest nights up to this one, oldest first, by the `case_identity` of each of its verdicts.

    It is empty for a run that is no night, or that was moved away from its history.
    """
    header = verdicts_header(run)
    if header is None:
        return {}
    series = series_of(run, header)
    numbers = [number for number in series.numbers() if number <= header["entry"]][-nights:]
    columns = ["key", "backend", "kind", "implementation", "new_us", "base_us", "verdict"]
    with ThreadPoolExecutor(_READERS) as readers:
        entries = list(readers.map(lambda number: read_record(series.entry(number), columns), numbers))
    points: defaultdict[tuple[Any, ...], list[HistoryPoint]] = defaultdict(list)
    found = {}
    for table, entry in entries:
        if "accepted" in entry:
            continue
        width = len(entry["identity"])
        for row in zip(*(table[name].to_pylist() for name in columns), strict=True):
            points[row[:width]].append(HistoryPoint(entry["night"], entry["created"], *row[4:]))
            if entry["night"] == header["comparison"]["new"]:
                found[row[:4]] = points[row[:width]]
    return found
