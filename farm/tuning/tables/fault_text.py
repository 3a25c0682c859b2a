"""Tells the user which configs were left out of a table, and why."""

from collections import defaultdict
from collections.abc import Mapping

from farm.core.candidate import Candidate
from farm.core.errors import log
from farm.core.formatting import counted, first_line
from farm.core.rows import Row
from farm.core.status import MISMATCH, OK, UNSUPPORTED
from farm.tuning.tables.subjects import Subject

_MOST_WARNINGS = 5


def what_happened(row: Row) -> str:
    """Describes a config's fault, as the end of a sentence that starts with the config."""
    verbs = {MISMATCH: "was wrong on", UNSUPPORTED: "declined", OK: "had an implausible time on"}
    cause = first_line(row["message"] or row["status"])
    return f"{verbs.get(row['status'], 'failed on')} {row['command']} ({cause})"


def why_none_is_left(faults: Mapping[Candidate, Row]) -> str:
    """Returns the reason why an implementation with these faults has no config for a table."""
    if not faults:
        return "none of its cases could be run"
    config, row = next(iter(faults.items()))
    cause = f"no config passed every case. For example, {config} {what_happened(row)}"
    if any(fault["status"] == UNSUPPORTED for fault in faults.values()):
        cause += ". If a config suits only some cases, say which with where=, so that the rule can avoid the others"
    return cause


def warn_of_faults(subject: Subject, faults: Mapping[Candidate, Row]) -> None:
    """Warns once for each case and status, and only counts the cases after the first few."""
    by_case = defaultdict(list)
    for config, row in faults.items():
        by_case[row["command"], row["status"]].append(config)
    for first, *others in list(by_case.values())[:_MOST_WARNINGS]:
        also = f", as did {counted(len(others), 'other config')}" if others else ""
        log.warning(
            "left out of the table of %s: %s %s%s", subject, first, what_happened(faults[first]), also
        )
    if len(by_case) > _MOST_WARNINGS:
        more = counted(len(by_case) - _MOST_WARNINGS, "more case")
        log.warning("configs of %s were left out for %s; farm show RUN --trials lists them", subject, more)
