"""Makes what a night measured the standard for the nights to come."""

from collections.abc import Sequence

import numpy as np

from farm.errors import FarmError
from farm.regress.history import Series, all_series, series_of
from farm.regress.judging import case_verdicts
from farm.regress.ledger import AT_BASELINE, Ledger, read_ledger, write_ledger
from farm.regress.naming import NamedCases
from farm.regress.records import read_record, verdicts_header
from farm.regress.statistics import Processes
from farm.regress.verdicts import SAME, CaseVerdict
from farm.status import OK
from farm.store.location import Location
from farm.store.reading import StoredRun


def series_ending_in(night: StoredRun) -> Series:
    """Only the latest night can be accepted, lest something newer be accepted unseen."""
    header = verdicts_header(night)
    if header is None:
        raise FarmError(f"{night.location} is not a finished night of farm nightly")
    series = series_of(night, header)
    if not series.latest():
        raise FarmError(f"{night.location} has no history beside it, at {series.location}")
    if (latest := _latest_night(series)) != header["comparison"]["new"]:
        raise FarmError(f"{night.location.name} is not the latest night of its series; that is {latest}")
    return series


def only_series(results: Location) -> Series:
    found = [series for series in all_series(results) if series.latest()]
    if not found:
        raise FarmError(f"there is no night in {results}")
    if len(found) > 1:
        nights = ", ".join(f"{_latest_night(series)} ({series.name})" for series in found)
        raise FarmError(f"{results} has several series; name the latest night of one: {nights}")
    return found[0]


def _latest_night(series: Series) -> str:
    return read_record(series.entry(series.latest()), [])[1]["night"]


def accept(series: Series, names: Sequence[str], *, everything: bool) -> list[CaseVerdict]:
    """The named cases, or every case, or else those that fail the gate. Gives their verdicts as they were."""
    with series.held():
        number = series.latest()
        ledger = read_ledger(series.entry(number))
        table, settings = ledger.table, ledger.header["run"]["settings"]
        named = NamedCases(names, dialect=settings["dialect"], max_batch=settings["max_batch"])
        if absent := named.absent_from(table):
            raise FarmError(f"{ledger.header['night']} has no such case: {absent[0]}")
        chosen = named.among(table) if names else table["fails_gate"].to_numpy(bool) | everything
        if chosen.any():
            write_ledger(series.entry(number + 1), _accepted(ledger, chosen))
        return case_verdicts(table[chosen])


def _accepted(ledger: Ledger, chosen: np.ndarray) -> Ledger:
    table = ledger.table.astype(object)
    for name in AT_BASELINE:
        table.loc[chosen, f"base_{name}"] = table[name]
    table.loc[chosen, ["verdict", "fails_gate", "since"]] = SAME, False, None
    # An accepted failure keeps its old times, against which its fix is judged.
    retimed = (chosen & (table["status"] == OK).to_numpy(bool))[:, None]
    baseline = Processes.joined(ledger.baseline.where(~retimed), ledger.night.where(retimed))
    accepted = Ledger(ledger.header | {"accepted": int(chosen.sum())}, table, baseline, ledger.night)
    return accepted.only(~chosen | table["status"].notna().to_numpy())
