"""The unit of work that the engine schedules, and that ends in exactly one set of rows."""

import json
from dataclasses import dataclass, replace
from typing import Any

MEASURE = "farm.worker.tasks.measure"
MEASURE_BESIDE_CONTROL = "farm.worker.tasks.measure_beside_control"
COMPILE = "farm.worker.tasks.compile"
VERIFY = "farm.worker.tasks.verify"


@dataclass(slots=True, kw_only=True)
class Job:
    id: str
    """Names the same work in every session of a run, which is how a resumed run knows what is missing."""
    cost: float
    """Estimated seconds. Only ratios between jobs matter; the scale is learnt while running."""
    task: str = MEASURE
    """The module whose `run(job, context)` does the work in a slot's child process."""
    generation: int = 0
    """Jobs of different generations never share a process, and lower ones run first."""

    key: str
    op: str
    direction: str
    dtype: str
    command: str
    count: int
    file: str
    line: int
    position: int

    backend: str
    implementation: str | None = None
    """None takes the most preferred one that accepts the case."""
    config: dict[str, Any] | None = None
    solution: str | None = None
    """What a vendor's search found for this config earlier, as in the column of that name."""
    repeat: int = 0
    payload: dict[str, Any] | None = None
    """Whatever else the task needs, as JSON values."""
    columns: dict[str, Any] | None = None
    """Further columns for each of its rows."""
    kind: str | None = None
    """With --each-kind, the one kind of device to run it on, in place of all."""
    winners: list[dict[str, Any]] | None = None
    """From a tuning database: each `place` (target, device, threads), with the `fields` to change there."""

    def on(self, target: str, device: str, threads: int) -> "Job":
        """The job as one slot runs it: with the winner for that slot's own target, if there is one."""
        if not self.winners:
            return self
        from farm.database.reading import nearest_place

        by_place = {tuple(each["place"]): each["fields"] for each in self.winners}
        place = nearest_place(by_place, target, device, threads)
        fields = by_place[place] if place else {}
        columns = (self.columns or {}) | fields.get("columns", {})
        return replace(self, winners=None, **fields | {"columns": columns})

    def to_wire(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def row(self) -> dict[str, Any]:
        """The columns that are known before the job runs."""
        known = {name: getattr(self, name) for name in _ROW_FIELDS}
        return known | {"job": self.id, "config": config_text(self.config)} | (self.columns or {})


_ROW_FIELDS = (
    *("key", "op", "direction", "dtype", "command", "count", "file", "line", "position"),
    *("backend", "implementation", "repeat"),
)


def config_text(config: dict[str, Any] | None) -> str:
    return json.dumps(config, sort_keys=True) if config else "{}"
