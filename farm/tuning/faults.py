"""Collects what a tuning run found against its candidates, so that a merge can take back their earlier wins."""

from collections.abc import Iterable, Iterator
from typing import Literal

from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.manifest import Manifest
from farm.core.rows import Row
from farm.core.status import CRASH, ERROR, MISMATCH
from farm.store.database.entry import Fault
from farm.store.database.evidence import PlacedFault
from farm.tuning.case_outcome import Outcome
from farm.tuning.entries import stated_arithmetic


def faults_in(rows: Iterable[Row], outcomes: Iterable[Outcome], manifest: Manifest) -> Iterator[PlacedFault]:
    """Yields a fault for each candidate that was wrong, raised or crashed, and for each winner that a model dropped.

    Running out of time or memory may be the machine's doing, so it does not count.
    """
    settings = stated_arithmetic(manifest.settings)

    def fault(
        op: str,
        key: str,
        candidate: Candidate,
        cause: Literal["wrong", "failed", "dropped"],
        solution: str | None,
    ) -> Fault:
        return Fault(op, key, str(candidate), cause, manifest.created, settings, solution)

    in_order = sorted((row for row in rows if row["role"]), key=lambda row: row["race"] or 0)
    latest = {(row["key"], row["kind"], Candidate.in_row(row)): row for row in in_order}
    for (key, _, candidate), row in latest.items():
        # At a size that the user did not list, an error may be the reference's own.
        if row["status"] != MISMATCH and row["count"] == 0:
            continue
        if row["status"] in (MISMATCH, ERROR, CRASH) and row["target"]:
            is_wrong = row["status"] == MISMATCH and not manifest.settings.allow_partly_wrong
            place = Place(row["target"], row["device"], row["threads"])
            yield place, fault(row["op"], key, candidate, "wrong" if is_wrong else "failed", row["solution"])
    for outcome in outcomes:
        if outcome.why_dropped and outcome.challenger:
            place = Place(outcome.target, outcome.device, outcome.threads)
            yield place, fault(outcome.op, outcome.key, outcome.challenger, "dropped", None)
