"""Finds the series that a night continues."""

import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from farm.analysis import changes
from farm.core.errors import FarmError
from farm.core.manifest import RunSetup
from farm.store.gate.ledger import Ledger, empty_ledger, read_ledger
from farm.store.gate.records import LedgerHeader, read_record
from farm.store.gate.series import Series, all_series, series_named
from farm.store.lease import has_live_writer
from farm.store.location import Location

_MOSTLY = 0.5
_LONGEST_NAME = 40


def choose_series(results: Location, run: RunSetup, rows: pd.DataFrame) -> tuple[Series, list[str]]:
    """Returns the series with the night's devices, timing settings and workload, or else a new series.

    Lists get edited, moved and renamed. So a workload is the same if it has the same file names and a case in
    common, or else most of its cases in common. With a new series comes a sentence for each near match that was
    passed over.
    """
    if name := run.settings.series:
        series = series_named(results, name)
        check_comparable(series, run)
        return series, []
    commands = set(rows["command"].tolist())
    cases = set(zip(rows["key"].tolist(), rows["backend"].tolist(), strict=True))
    existing = all_series(results)
    likeness, passed_over = {}, []
    for series in existing:
        if not (number := series.latest()):
            continue
        table, header = read_record(series.ledger_file(number), LedgerHeader, ["key", "backend", "command"])
        theirs = set(zip(table["key"].to_pylist(), table["backend"].to_pylist(), strict=True))
        shared = len(cases & theirs) / max(len(cases | theirs), 1)
        same_files = _file_names(header.run) == _file_names(run)
        if shared > (0 if same_files else _MOSTLY):
            if reasons := _obstacles(header.run, run):
                passed_over.append(f"The series {series.name} is not continued, as {reasons}.")
            else:
                likeness[series.name] = (same_files, shared)
        elif shared or same_files or not commands.isdisjoint(table["command"].to_pylist()):
            passed_over.append(f"The series {series.name} is not continued, as it has few of these cases.")
    if likeness:
        return series_named(results, max(likeness, key=likeness.__getitem__)), []
    # A first night that was interrupted leaves an empty folder, whose name is still free.
    taken = {series.name for series in existing if series.latest() or has_live_writer(series.location)}
    return series_named(results, _new_name(run, taken)), passed_over


def check_comparable(series: Series, run: RunSetup) -> None:
    """Raises an error if the run cannot continue the series. If it has no environments yet, only its settings count."""
    if earlier := series.latest_header():
        tonight = replace(run, environments=run.environments or earlier.run.environments)
        if reasons := _obstacles(earlier.run, tonight):
            raise FarmError(f"cannot continue the series {series.name}, as {reasons}; name another --series")


def check_readable(results: Location) -> None:
    """Raises an error if some series cannot be read.

    Choosing a series opens them all, and a night should not be measured only to fail there.
    """
    for series in all_series(results):
        series.latest_header()


def read_baseline(series: Series, tonight: RunSetup) -> Ledger:
    """Reads the latest ledger. If farm timed it by another method, it keeps its statuses and loses its times."""
    if not (header := series.latest_header()):
        return empty_ledger()
    ledger = read_ledger(series.ledger_file(series.latest()))
    if header.run.timing_method == tonight.timing_method:
        return ledger
    no_times = ledger.baseline.where(np.zeros((1, 1), bool))
    return replace(ledger, table=ledger.table.assign(base_timer=None), baseline=no_times)


def _obstacles(earlier: RunSetup, tonight: RunSetup) -> str:
    reasons = changes.obstacles(earlier, tonight)
    if bool(earlier.settings.base) != bool(tonight.settings.base):
        reasons.append("only one of them has --base")
    return "; ".join(reasons)


def _file_names(run: RunSetup) -> list[str]:
    return sorted(PurePath(file.path).name for file in run.inputs)


def _new_name(run: RunSetup, taken: set[str]) -> str:
    workload = "-".join(PurePath(name).stem for name in _file_names(run))[:_LONGEST_NAME]
    kind, _ = min(changes.devices(run))
    name = re.sub(r"\W+", "-", f"{workload} on {kind[:_LONGEST_NAME]}").strip("-").lower()
    return next(
        choice for choice in (name, *(f"{name}-{n}" for n in range(2, len(taken) + 3))) if choice not in taken
    )
