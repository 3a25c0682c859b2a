"""Applies to the winners what the races of a table found against their configs."""

from collections.abc import Mapping, Sequence

from farm.core.candidate import Candidate
from farm.core.errors import log
from farm.core.formatting import counted
from farm.core.ranges import Range
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.core.status import MISMATCH, OK
from farm.core.trials import RANGE
from farm.tuning.case_outcome import Outcome
from farm.tuning.tables.fault_text import what_happened

Ranges = dict[str, dict[str, list[Range]]]


def dropped_winners(
    outcomes: Sequence[Outcome], faults: Sequence[Row], settings: Settings
) -> dict[str, dict[str, str]]:
    """Returns why winners are taken back, by kind of device and key, and warns of faulty ones that stay.

    As in the search, a wrong answer on a listed case excludes a config from every case. A config that failed only
    at another size keeps the cases that it won, since it was right there.
    """
    dropped: dict[str, dict[str, str]] = {}
    for row in (fault for fault in faults if fault["stage"] == RANGE):
        config, staying = Candidate.in_row(row), 0
        is_excluded = row["status"] == MISMATCH and bool(row["count"]) and not settings.allow_partly_wrong
        for outcome in outcomes:
            if (outcome.op, outcome.winner) != (row["op"], config):
                continue
            has_failed_here = (outcome.key, outcome.kind) == (row["key"], row["kind"]) and row["status"] != OK
            if (is_excluded or has_failed_here) and config != outcome.default:
                dropped.setdefault(outcome.kind, {})[outcome.key] = f"{config} {what_happened(row)}"
            else:
                staying += 1
        if staying:
            cases = counted(staying, "case")
            log.warning(
                "%s stays the choice for %s that it passed, but it %s", config, cases, what_happened(row)
            )
    return dropped


def sound_ranges(
    ranges: Ranges,
    outcomes: Sequence[Outcome],
    faults: Sequence[Row],
    dropped: Mapping[str, Mapping[str, str]],
) -> Ranges:
    """Returns the ranges without those of dropped winners, and without those that hold a size where theirs failed."""
    winners = {(outcome.kind, outcome.key): outcome.winner for outcome in outcomes}
    sound: Ranges = {}
    for kind, by_key in ranges.items():
        for key, own in by_key.items():
            failed = [row["command"] for row in faults if Candidate.in_row(row) == winners[kind, key]]
            kept = [size_range for size_range in own if not any(map(size_range.holds, failed))]
            if kept and key not in dropped.get(kind, {}):
                sound.setdefault(kind, {})[key] = kept
    return sound
