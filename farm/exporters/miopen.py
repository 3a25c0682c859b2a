"""This exporter writes a folder of user databases, for MIOPEN_USER_DB_PATH."""

from collections import defaultdict

from farm.core.errors import FarmError, log
from farm.core.formatting import short_command
from farm.exporters._base import Export, Exporter, Sources, vendor_winners
from farm.store.database.entry import Entry
from farm.store.vendors import miopen, tunableop

_ADVICE = "Set MIOPEN_USER_DB_PATH to this folder, on a local disk."


def _reason_to_leave_out(entry: Entry) -> str | None:
    if not entry.solution or tunableop.FILE_NAME in entry.solution:
        return "not MIOpen's; to search that alone, tune with --knob kernel=search --knob layout=given"
    if entry.winner.config.get("layout", "given") != "given":
        return "it converts to another layout, which MIOpen alone will not do; tune with --knob layout=given"
    return None


def _encode(sources: Sources) -> Export:
    """Merges the sources. A later source replaces an earlier one's lines, and the winners come last."""
    winners = vendor_winners(sources, "MIOpen", _reason_to_leave_out)
    parts = [(str(folder), miopen.databases_in(folder)) for folder in sources.own_files]
    parts += [(short_command(winner.command), winner.solution or {}) for winner in winners]
    builds = {miopen.build_of(name): source for source, files in parts for name in files}
    if len(builds) > 1:
        named = " and ".join(f"{build} ({source})" for build, source in builds.items())
        raise FarmError(f"cannot merge the databases of different MIOpen builds: {named}")

    merged: defaultdict[str, miopen.Records] = defaultdict(dict)
    faulty = {
        (name, key)
        for files in sources.faulty_solutions()
        for name, text in files.items()
        if name != tunableop.FILE_NAME
        for key in miopen.parse(text, "a stored solution")
    }
    for position, (source, files) in enumerate(parts):
        for name, text in files.items():
            merged.setdefault(name, {})  # A file that loses its last line must still be written.
            for key, solvers in miopen.parse(text, f"{source}/{name}").items():
                if (name, key) in faulty and position < len(sources.own_files):
                    log.warning("the earlier line for %s is removed: a run found a fault in it", key)
                    continue
                # MIOpen takes the quickest solver of a line in a find database,
                # so the times of that line must all come from one search on one GPU.
                earlier = {} if miopen.is_find_database(name) else merged[name].get(key, {})
                merged[name][key] = earlier | solvers
    return Export(
        {name: miopen.records_text(records).encode() for name, records in merged.items()}, winners, _ADVICE
    )


EXPORTERS = [
    Exporter("miopen", _encode, recognises=lambda path: path.is_dir() and bool(miopen.databases_in(path)))
]
