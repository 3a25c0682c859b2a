"""Reads the runs, databases and vendors' files that go into an export, and merges their entries."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePath

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.trials import BETWEEN, UNCONFIRMED, UNTRIED
from farm.exporters import exporters
from farm.exporters._base import Exporter, Sources
from farm.store.database.entry import Entry
from farm.store.database.evidence import Evidence, PlacedFault
from farm.store.database.merging import merge_entries
from farm.store.database.reading import read_database
from farm.store.database.tables import with_tables
from farm.store.location import explained, open_location
from farm.store.runs.reading import MANIFEST, RESULTS, StoredRun, find_run
from farm.tuning.entries import entry_of, tables_of
from farm.tuning.faults import faults_in
from farm.tuning.outcomes import outcomes_of
from farm.tuning.run_logs import finished_logs

_TOO_FEW_CHECKS = "an earlier farm checked too few of the winner's calls; tune again"
_WHY_LEFT_OUT = {
    BETWEEN: "no range has them; farm tune --each-size searches every size",
    UNCONFIRMED: "the run stopped before the winner was confirmed and checked",
    UNTRIED: "only the default was measured",
}


def read_sources(
    exporter: Exporter,
    sources: Sequence[str],
    output: str,
    results: str,
    target: str | None,
    plugins: Sequence[str],
) -> Sources:
    """Returns what the exporter gets. An output that the exporter can merge into is a source too."""
    paths = {source: Path(source).expanduser() for source in sources}
    with explained("read", open_location(".")):
        own_files = [path for path in paths.values() if exporter.recognises(path)]
        # What a vendor's file holds already may have cost hours, and farm could not make it again.
        existing = Path((destination := open_location(output)).path)
        is_listed = existing in [path.absolute() for path in own_files]
        if destination.is_local and not is_listed and exporter.recognises(existing):
            own_files.insert(0, existing)
    others = [source for source, path in paths.items() if path not in own_files]
    if own_files and not others:
        return Sources([], own_files, plugins)
    unmerged, faults = _gather(others, results, needs_winners=not exporter.holds_rule)
    unmerged = _keep_target(unmerged, target)
    faults = Evidence(unmerged, faults).faults
    if not (entries := merge_entries(unmerged, faults)):
        raise FarmError("nothing to export: no winner still holds, and no default works; tune again")
    if not (exporter.is_checked_on_use or exporter.holds_rule):
        entries = _without_barely_checked(entries)
    for change, number in Counter(entry.stale for entry in entries if entry.stale).items():
        log.warning("%s flagged as stale: tuned with %s", counted(number, "case"), change)
    return Sources(entries, own_files, plugins, unmerged, faults)


def _without_barely_checked(entries: Sequence[Entry]) -> list[Entry]:
    """Takes back the winners of early versions of farm, which checked two calls and stored no count."""
    kept, number = [], 0
    for entry in entries:
        is_barely_checked = entry.beats_default and "farm" in entry.versions and not entry.checked_calls
        kept.append(entry.without_winner() if is_barely_checked else entry)
        number += is_barely_checked
    if number:
        log.warning("%s left out: %s", counted(number, "winner"), _TOO_FEW_CHECKS)
    return [entry for entry in kept if entry]


def _keep_target(entries: list[Entry], target: str | None) -> list[Entry]:
    kept = [
        entry
        for entry in entries
        if target in (None, entry.target, entry.target.partition(":")[2], entry.device)
    ]
    if not kept:
        raise FarmError(
            f"no entry is for {target}, only for {', '.join(sorted({entry.target for entry in entries}))}"
        )
    return kept


def _gather(
    sources: Sequence[str], results: str, *, needs_winners: bool
) -> tuple[list[Entry], list[PlacedFault]]:
    """Returns the entries of runs and databases, which are not yet merged, and the faults that the runs found."""
    entries: list[Entry] = []
    faults: list[PlacedFault] = []
    for source in sources:
        is_file = os.path.isfile(os.path.expanduser(source))
        if PurePath(source).name not in (MANIFEST, RESULTS) and (
            is_file or _is_missing_file(source, results)
        ):
            entries += read_database(source).entries
        else:
            run_entries, run_faults = _read_run(find_run(source, results), needs_winners=needs_winners)
            entries += run_entries
            faults += run_faults
    if not entries:
        raise FarmError("nothing to export: no case has a confirmed result")
    return entries, faults


def _is_missing_file(source: str, results: str) -> bool:
    """Says whether a source is named like a database, and is not the folder of a run."""
    folders = source, os.path.join(results, source)
    return PurePath(source).suffix in formats_by_extension() and not any(map(os.path.isdir, folders))


def _read_run(run: StoredRun, *, needs_winners: bool) -> tuple[list[Entry], list[PlacedFault]]:
    if not run.is_tuning:
        raise FarmError(f"{run.location} was made by farm {run.manifest.plan}; export takes farm tune's")
    if (state := run.state) != "finished":
        log.warning("%s is %s; only what it has confirmed is exported", run.location, state)
    entries = []
    left_out: Counter[str] = Counter()
    rows, manifest = run.rows().to_pylist(), run.manifest
    outcomes = outcomes_of(finished_logs(rows, manifest.settings), manifest)
    for outcome in outcomes:
        entry = entry_of(outcome, manifest)
        if entry and entry.beats_default and (entry.checked_calls or 0) < manifest.settings.winner_checks:
            left_out[_TOO_FEW_CHECKS] += 1
        elif entry:
            entries.append(entry)
        elif outcome.interpreted:
            left_out["Triton's interpreter checks answers, but its times rank nothing"] += 1
        elif outcome.verdict != BETWEEN or outcome.winner == outcome.default:
            left_out[_WHY_LEFT_OUT.get(outcome.verdict, "nothing passed")] += 1
    # A rule serves the cases that have no entry too.
    for cause, number in left_out.items() if needs_winners or not entries else ():
        log.warning("%s: %s left out: %s", run.location, counted(number, "case"), cause)
    return with_tables(entries, tables_of(rows, manifest)), list(faults_in(rows, outcomes, manifest))


def formats_by_extension() -> dict[str, str]:
    """Returns the name of the format that each file extension stands for."""
    return {extension: name for name, exporter in exporters().items() for extension in exporter.extensions}
