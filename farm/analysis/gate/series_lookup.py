"""Finds the series that a night continues."""

import contextlib
import re
from dataclasses import replace
from pathlib import PurePath

import pandas as pd

from farm.analysis import changes
from farm.analysis.case_identity import identity_of
from farm.analysis.judging import gather, measurements
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.manifest import RunSetup
from farm.core.timers import default_timer
from farm.store.gate.ledger import Ledger, empty_ledger, read_ledger
from farm.store.gate.records import LedgerHeader, read_record
from farm.store.gate.series import Series, all_series, series_named
from farm.store.lease import has_live_writer
from farm.store.location import Location
from farm.store.runs.reading import open_run

_MOSTLY = 0.5
_LONGEST_NAME = 40


def choose_series(results: Location, run: RunSetup, rows: pd.DataFrame) -> Series:
    """Returns the series with the night's devices, timing settings and workload, or else a new series.

    Lists get edited, moved and renamed. So a workload is the same if it has the same file names and a case in
    common, or else most of its cases in common.
    """
    if name := run.settings.series:
        series = series_named(results, name)
        check_comparable(series, run)
        return series
    cases = set(zip(rows["key"].tolist(), rows["backend"].tolist(), strict=True))
    existing = all_series(results)
    likeness, passed_over = {}, []
    for series in existing:
        if not (number := series.latest()):
            continue
        table, header = read_record(series.ledger_file(number), LedgerHeader, ["key", "backend"])
        theirs = set(zip(table["key"].to_pylist(), table["backend"].to_pylist(), strict=True))
        shared = len(cases & theirs) / len(cases | theirs)
        same_files = _file_names(header.run) == _file_names(run)
        if shared > (0 if same_files else _MOSTLY):
            if reasons := _obstacles(header.run, run):
                passed_over.append(f"the series {series.name} is not continued, as {reasons}")
            else:
                likeness[series.name] = (same_files, shared)
        elif shared or same_files:
            passed_over.append(f"the series {series.name} is not continued, as it has few of these cases")
    if likeness:
        return series_named(results, max(likeness, key=likeness.__getitem__))
    for reason in passed_over:
        log.warning("%s", reason)
    # A first night that was interrupted leaves an empty folder, whose name is still free.
    taken = {series.name for series in existing if series.latest() or has_live_writer(series.location)}
    return series_named(results, _new_name(run, taken))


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


def read_baseline(series: Series, results: Location) -> Ledger:
    """Reads the latest ledger, in which every case with baseline times has a timer.

    Version 1 stored no timers. They come from its night's own rows, or are the default if that run is gone.
    """
    if not (header := series.latest_header()):
        return empty_ledger()
    ledger = read_ledger(series.ledger_file(series.latest()))
    if header.identity != identity_of(header.run):
        ledger = _without_mixed_baselines(ledger, results / header.night)
    table, identity = ledger.table, header.identity
    lacks_timer = table["base_timer"].isna() & (ledger.baseline.count > 0)
    if not lacks_timer.any():
        return ledger
    timers = table["target"].map(default_timer)
    with contextlib.suppress(FarmError):
        cases = gather(measurements(open_run(results / header.night)), identity).cases.astype(object)
        timers = table[identity].astype(object).merge(cases, "left", identity)["timer"].fillna(timers)
    return replace(ledger, table=table.assign(base_timer=timers.where(lacks_timer, table["base_timer"])))


def _without_mixed_baselines(ledger: Ledger, night: Location) -> Ledger:
    """Drops the cases whose baseline mixes the times of several solutions, so that the next night sets new ones.

    farm 0.2 took the solutions of a case for repeats. The night's rows show which cases had several.
    If that run is gone, no baseline can be trusted.
    """
    try:
        implementations = measurements(open_run(night)).groupby("key")["implementation"].nunique()
    except FarmError:
        implementations = pd.Series(dtype=int)
    is_kept = (ledger.table["key"].map(implementations) == 1).to_numpy(bool)
    if not is_kept.all():
        dropped = counted(int((~is_kept).sum()), "case")
        log.warning(
            "%s took several solutions for one kernel, so tonight sets a new baseline for %s",
            night.name,
            dropped,
        )
    return ledger.only(is_kept)


def _obstacles(earlier: RunSetup, tonight: RunSetup) -> str:
    reasons = changes.obstacles(earlier, tonight)
    if identity_of(earlier) != identity_of(tonight):
        reasons.append("only one of them times every implementation (--implementation all, or --solutions)")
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
