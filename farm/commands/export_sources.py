"""This is the plan of an export, which merges tuning runs and earlier databases into one file or folder."""

import contextlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.trials import BETWEEN, UNCONFIRMED, UNTRIED
from farm.exporters import exporters
from farm.exporters._base import Export, Exporter, Sources
from farm.store.database.entry import Entry
from farm.store.database.merging import merge_entries
from farm.store.database.reading import read_database
from farm.store.lease import wait_for_lease
from farm.store.location import Location, explained, open_location
from farm.store.own_files import check_replaceable, write_own_file
from farm.store.runs.reading import MANIFEST, RESULTS, StoredRun, find_run
from farm.tuning.entries import entry_of
from farm.tuning.outcomes import outcomes

_WHY_LEFT_OUT = {
    BETWEEN: "no range has them; farm tune --each-size searches every size",
    UNCONFIRMED: "the run stopped before the winner was confirmed",
    UNTRIED: "only the default was measured",
}


def write_export(
    sources: Sequence[str],
    output: str,
    format_name: str | None,
    results: str,
    target: str | None,
    plugins: Sequence[str],
    *,
    replace: bool = False,
) -> Export:
    """Writes the file or folder, and returns what it holds."""
    exporter, destination = _choose_exporter(output, format_name), open_location(output)
    # The output may be a source too, so it is held from before it is read until it is written.
    with explained("write", destination):
        lease = (
            wait_for_lease(destination, "export")
            if destination.is_folder()
            else wait_for_lease(destination.parent, destination.name)
        )
    with contextlib.closing(lease):
        exported = exporter.encode(_read_sources(exporter, sources, output, results, target, plugins))
        _refuse_to_lose_data(exporter, exported, destination, replace=replace)
        lease.check()
        if exporter.file_kind and isinstance(exported.content, bytes):
            write_own_file(destination, exporter.file_kind, exported.content)
        else:
            _write_content(exported.content, destination)
    return exported


def _refuse_to_lose_data(
    exporter: Exporter, exported: Export, destination: Location, *, replace: bool
) -> None:
    with explained("read", destination):
        if destination.name in (MANIFEST, RESULTS) and destination.exists():
            raise FarmError(f"{destination} is a run's own file; choose another name")
        is_merged = destination.is_local and exporter.recognises(Path(destination.path))
        if replace or is_merged or not destination.start().strip():
            return
        if exporter.file_kind:
            check_replaceable(destination, exporter.file_kind, "choose another name, or pass --replace")
        elif loss := exporter.loses(destination, exported):
            raise FarmError(f"{destination} is not replaced: {loss}. Choose another name, or pass --replace")


def _read_sources(
    exporter: Exporter,
    sources: Sequence[str],
    output: str,
    results: str,
    target: str | None,
    plugins: Sequence[str],
) -> Sources:
    paths = {source: Path(source).expanduser() for source in sources}
    with explained("read", open_location(".")):
        own_files = [path for path in paths.values() if exporter.recognises(path)]
        # What a vendor's file holds already may have cost hours, and farm could not make it again.
        existing = Path((destination := open_location(output)).path)
        is_listed = existing in [path.absolute() for path in own_files]
        if destination.is_local and not is_listed and exporter.recognises(existing):
            own_files.insert(0, existing)
    others = [source for source, path in paths.items() if path not in own_files]
    entries = (
        _keep_target(merge_entries(_gather_entries(others, results)), target)
        if others or not own_files
        else []
    )
    for change, number in Counter(entry.stale for entry in entries if entry.stale).items():
        log.warning("%s flagged as stale: tuned with %s", counted(number, "case"), change)
    return Sources(entries, own_files, plugins)


def _keep_target(entries: list[Entry], target: str | None) -> list[Entry]:
    kept = [entry for entry in entries if target in (None, entry.target, entry.target.partition(":")[2])]
    if not kept:
        raise FarmError(
            f"no entry is for {target}, only for {', '.join(sorted({entry.target for entry in entries}))}"
        )
    return kept


def _choose_exporter(output: str, stated: str | None) -> Exporter:
    known = exporters()
    if stated is None and not (stated := _formats_by_extension().get(PurePath(output).suffix.lower())):
        raise FarmError(f"the name {output} does not tell the format; pass --format {'|'.join(known)}")
    if stated not in known:
        raise FarmError(f"--format must be one of {', '.join(known)}, not {stated!r}")
    return known[stated]


def _formats_by_extension() -> dict[str, str]:
    return {extension: name for name, exporter in exporters().items() for extension in exporter.extensions}


def _gather_entries(sources: Sequence[str], results: str) -> list[Entry]:
    """Returns the entries of runs and databases, which are not yet merged."""
    entries: list[Entry] = []
    for source in sources:
        is_file = os.path.isfile(os.path.expanduser(source))
        if PurePath(source).name not in (MANIFEST, RESULTS) and (
            is_file or _is_missing_file(source, results)
        ):
            entries += read_database(source).entries
        else:
            entries += _read_run_entries(find_run(source, results))
    if not entries:
        raise FarmError("nothing to export: no case has a confirmed result")
    return entries


def _is_missing_file(source: str, results: str) -> bool:
    """Says whether a source is named like a database, and is not the folder of a run."""
    folders = source, os.path.join(results, source)
    return PurePath(source).suffix in _formats_by_extension() and not any(map(os.path.isdir, folders))


def _read_run_entries(run: StoredRun) -> list[Entry]:
    if not run.is_tuning:
        raise FarmError(f"{run.location} was made by farm {run.manifest.plan}; export takes farm tune's")
    if (state := run.state) != "finished":
        log.warning("%s is %s; only what it has confirmed is exported", run.location, state)
    entries = []
    left_out: Counter[str] = Counter()
    for outcome in outcomes(run):
        if entry := entry_of(outcome, run.manifest):
            entries.append(entry)
        elif outcome.interpreted:
            left_out["Triton's interpreter checks answers, but its times rank nothing"] += 1
        elif outcome.verdict != BETWEEN or outcome.winner == outcome.default:
            left_out[_WHY_LEFT_OUT.get(outcome.verdict, "nothing passed")] += 1
    for cause, number in left_out.items():
        log.warning("%s: %s left out: %s", run.location, counted(number, "case"), cause)
    if unchecked := sum(entry.beats_default and not entry.checked_calls for entry in entries):
        winners = counted(unchecked, "winner")
        log.warning(
            "%s: %s had only two calls checked, by an earlier farm; tune again", run.location, winners
        )
    return entries


def _write_content(content: bytes | Mapping[str, bytes], destination: Location) -> None:
    """Writes each file whole or not at all, so that a database can be merged into itself."""
    for name, data in [("", content)] if isinstance(content, bytes) else content.items():
        file = destination / name if name else destination
        with explained("write", file):
            file.write(data)
