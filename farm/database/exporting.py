"""From tuning runs and earlier databases to one file."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from farm.database import iree_spec
from farm.database.entry import VERDICTS, Entry
from farm.database.formats import ENCODERS
from farm.database.merging import merged
from farm.database.reading import read_database
from farm.database.versions import PLUGIN, versions_in
from farm.errors import FarmError
from farm.store.location import explained, open_location
from farm.store.reading import MANIFEST, RESULTS, StoredRun, find_run
from farm.tune.outcomes import UNCONFIRMED, UNTRIED, Outcome, is_tuning_run, outcomes
from farm.wording import counted
from registry import RegistryError
from registry.implementations import implementations

log = logging.getLogger("farm")

FORMATS = (*ENCODERS, iree_spec.FORMAT)

_EXTENSIONS = {
    ".json": "json",
    ".csv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".mlir": iree_spec.FORMAT,
}
_WHY_LEFT_OUT = {
    UNCONFIRMED: "the run stopped before the winner was confirmed",
    UNTRIED: "only the default was measured",
}


def export(
    sources: Sequence[str],
    output: str,
    stated_format: str | None,
    results: str,
    *,
    target: str | None = None,
    plugins: Sequence[str] = (),
) -> list[Entry]:
    """Writes the file, and returns what it holds."""
    form = format_for(output, stated_format)
    entries = _for_target(merged(gathered(sources, results)), target)
    for change, number in Counter(entry.stale for entry in entries if entry.stale).items():
        log.warning("%s flagged as stale: tuned with %s", counted(number, "case"), change)
    if form == iree_spec.FORMAT:
        data, entries = iree_spec.encode(entries, plugins)
    else:
        data = ENCODERS[form](entries)
    write(data, output)
    return entries


def _for_target(entries: list[Entry], target: str | None) -> list[Entry]:
    kept = [entry for entry in entries if target in (None, entry.target, entry.target.partition(":")[2])]
    if not kept:
        raise FarmError(
            f"no entry is for {target}, only for {', '.join(sorted({each.target for each in entries}))}"
        )
    return kept


def format_for(output: str, stated: str | None) -> str:
    form = stated or _EXTENSIONS.get(PurePath(output).suffix.lower())
    if form is None:
        raise FarmError(f"the name {output} does not tell the format; pass --format {'|'.join(FORMATS)}")
    if form not in FORMATS:
        raise FarmError(f"--format must be one of {', '.join(FORMATS)}, not {form!r}")
    return form


def gathered(sources: Sequence[str], results: str) -> list[Entry]:
    """The entries of runs and databases, not yet merged."""
    entries: list[Entry] = []
    for source in sources:
        is_file = os.path.isfile(os.path.expanduser(source))
        if PurePath(source).name not in (MANIFEST, RESULTS) and (
            is_file or _is_missing_file(source, results)
        ):
            entries += read_database(source).entries
        else:
            entries += entries_of(find_run(source, results))
    if not entries:
        raise FarmError("nothing to export: no case has a confirmed result")
    return entries


def _is_missing_file(source: str, results: str) -> bool:
    folders = source, os.path.join(results, source)
    return PurePath(source).suffix in _EXTENSIONS and not any(map(os.path.isdir, folders))


def entries_of(run: StoredRun) -> list[Entry]:
    if not is_tuning_run(run):
        raise FarmError(
            f"{run.location} was made by farm {run.manifest.get('plan')}; export takes farm tune's"
        )
    if (state := run.state) != "finished":
        log.warning("%s is %s; only what it has confirmed is exported", run.location, state)
    entries = []
    left_out: Counter[str] = Counter()
    for outcome in outcomes(run):
        if outcome.winner and outcome.verdict in VERDICTS:
            entries.append(_entry(outcome, run))
        else:
            left_out[_WHY_LEFT_OUT.get(outcome.verdict, "nothing passed")] += 1
    for cause, number in left_out.items():
        log.warning("%s: %s left out: %s", run.location, counted(number, "case"), cause)
    return entries


def _entry(outcome: Outcome, run: StoredRun) -> Entry:
    assert outcome.winner
    low, high = outcome.gain_interval or (None, None)
    figures = {"gain_low": low, "gain_high": high} | {
        name: getattr(outcome, name) for name in ("default_us", "tuned_us", "gain")
    }
    versions = versions_in(outcome.environment, outcome.winner.backend)
    if not _is_built_in(outcome.op, outcome.winner.implementation):
        versions |= {
            PLUGIN + PurePath(each["origin"]).name: each["digest"] for each in run.manifest["plugins"]
        }
    names = ("key", "command", "op", "direction", "dtype", "count", "target", "device", "threads", "verdict")
    return Entry(
        **{name: getattr(outcome, name) for name in (*names, "winner", "default")},
        **{name: value and float(f"{value:.6g}") for name, value in figures.items()},  # type: ignore[arg-type]
        versions=versions,
        measured=run.manifest["created"],
    )


def _is_built_in(op: str, name: str) -> bool:
    try:
        modules = [each.builder.__module__ for each in implementations(op) if each.name == name]
    except RegistryError:  # a plugin's op
        return False
    return any(module.startswith("registry.") for module in modules)


def write(data: bytes, output: str) -> None:
    """The file appears whole or not at all, so a database can be merged into itself."""
    file = open_location(output)
    with explained("write", file):
        if file.name in (MANIFEST, RESULTS) and file.exists():
            raise FarmError(f"{file} is a run's own file; choose another name")
        file.write(data)
