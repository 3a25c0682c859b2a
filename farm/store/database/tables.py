"""Stores tables of configs in the entries of a database, and merges them.

A table is about many cases. It lies in the first entry of its op and place, so that CSV and Parquet keep
one row for each entry.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from farm.core.environment import Place
from farm.core.errors import log
from farm.core.formatting import counted
from farm.core.records import as_json
from farm.store.database.entry import Entry
from farm.store.database.evidence import Evidence
from farm.store.database.implementation_results import TunedTable


def tables_in(entries: Iterable[Entry]) -> list[TunedTable]:
    """Returns the tables that the entries hold."""
    return [tuned for entry in entries for tuned in entry.config_tables or ()]


def with_tables(entries: Sequence[Entry], tables: Iterable[TunedTable]) -> list[Entry]:
    """Returns the entries with these tables in place of their own."""
    first = {(entry.place, op): entry.key for entry in reversed(entries) for op in (entry.op, "")}
    held: defaultdict[tuple[Place, str], list[TunedTable]] = defaultdict(list)
    for tuned in sorted(tables, key=lambda tuned: tuned.subject):
        if key := first.get((tuned.place, tuned.table.op)) or first.get((tuned.place, "")):
            held[tuned.place, key].append(tuned)
        else:
            log.warning(
                "%s are left out, as no case on %s has a confirmed result", _named(tuned), tuned.device
            )
    return [replace(entry, config_tables=tuple(held[entry.place, entry.key]) or None) for entry in entries]


def merge_tables(tables: Iterable[TunedTable], evidence: Evidence) -> list[TunedTable]:
    """Returns one table for each subject, without what the evidence speaks against."""
    rivals = defaultdict(list)
    for tuned in sorted(
        tables, key=lambda tuned: (tuned.measured, json.dumps(as_json(tuned), sort_keys=True))
    ):
        sound, reason = still_sound(tuned, evidence)
        if sound:
            rivals[tuned.subject].append(sound)
        if reason:
            log.warning("%s%s are taken back: %s", "some of " * bool(sound), _named(tuned), reason)
    return [_best(alike) for alike in rivals.values()]


def still_sound(tuned: TunedTable, evidence: Evidence) -> tuple[TunedTable | None, str | None]:
    """Returns what is left of a table, and the reason if that is less than all of it."""
    if reason := evidence.against_files(tuned.files):
        return None, reason
    table = tuned.table
    kept = [
        index
        for index, candidate in enumerate(tuned.candidates)
        if not evidence.was_wrong_later(candidate, table.op, tuned)
    ]
    if len(kept) == len(table.configs):
        return tuned, None
    cases = (replace(case, times_us=tuple(case.times_us[index] for index in kept)) for case in table.cases)
    table = replace(
        table,
        configs=tuple(table.configs[index] for index in kept),
        conditions=tuple(table.conditions[index] for index in kept),
        cases=tuple(case for case in cases if any(case.times_us)),
    )
    return replace(tuned, table=table) if table.cases else None, "a later run found them wrong"


def tuned_commands(tuned: TunedTable) -> set[str]:
    """Returns the commands of the table's cases that the user listed."""
    return {case.command for case in tuned.table.cases if case.is_tuned}


def _best(oldest_first: Sequence[TunedTable]) -> TunedTable:
    """Tables of two runs have other configs, so they cannot be joined. Of the present code, the widest one stays."""
    latest = oldest_first[-1]
    alike = [
        tuned
        for tuned in oldest_first
        if (tuned.versions, tuned.settings) == (latest.versions, latest.settings)
    ]
    best = max(reversed(alike), key=lambda tuned: len(tuned_commands(tuned)))
    if others := set().union(*map(tuned_commands, oldest_first)) - tuned_commands(best):
        log.warning(
            "%s come from one run, which lacks %s of the others; tune all sizes in one run",
            _named(best),
            counted(len(others), "case"),
        )
    return best


def _named(tuned: TunedTable) -> str:
    return f"the configs of {tuned.table.op}/{tuned.table.implementation} for all sizes"
