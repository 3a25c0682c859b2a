"""Has one slot of each kind measure its device's ceilings, and keeps them in the run's manifest."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from farm.cluster import actors
from farm.cluster.actors import Call, SlotLost
from farm.coordinator.pool import Slot
from farm.jobs import MEASURE, MEASURE_BESIDE_CONTROL, Job

if TYPE_CHECKING:
    from farm.coordinator.engine import Sink

_TASK = "farm.worker.tasks.ceilings"
_PATIENCE_SECONDS = 5.0


class Ceilings:
    """Whatever goes wrong here costs the report its roofline, and the run nothing."""

    def __init__(self, jobs: Sequence[Job], writer: "Sink") -> None:
        self._writer = writer
        self._examples = {job.dtype: job for job in jobs if job.task in (MEASURE, MEASURE_BESIDE_CONTROL)}
        self._asked: set[str] = set()
        self._pending: dict[Call, Slot] = {}

    def offer(self, slot: Slot) -> None:
        """Takes a slot that has just passed a case, so the first result never waits for this."""
        self.collect(0.0)
        kind = slot.environment["kind"]
        if kind in self._asked:
            return
        self._asked.add(kind)
        if missing := sorted(self._examples.keys() - self._known_peaks(kind).keys()):
            job = replace(self._examples[missing[0]], task=_TASK, payload={"dtypes": missing})
            self._pending[actors.call(slot.actor, "probe", job.to_wire())] = slot

    def collect(self, timeout: float = _PATIENCE_SECONDS) -> None:
        if not self._pending:
            return
        for call in actors.finished(list(self._pending), timeout, at_least=len(self._pending)):
            slot, record = self._pending.pop(call), None
            kind = slot.environment["kind"]
            with contextlib.suppress(SlotLost):
                record = actors.result(call)
            if record is None:
                self._asked.discard(kind)
            elif "flops_per_s" in record:
                record |= {
                    "flops_per_s": self._known_peaks(kind) | record["flops_per_s"],
                    "environment": slot.identity,
                }
                self._writer.update(ceilings=self._writer.manifest.get("ceilings", {}) | {kind: record})

    def _known_peaks(self, kind: str) -> dict[str, float | None]:
        return self._writer.manifest.get("ceilings", {}).get(kind, {}).get("flops_per_s", {})
