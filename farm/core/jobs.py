"""The unit of work that the engine schedules, and that ends in exactly one set of rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from farm.core.candidate import Candidate
from farm.core.environment import Place, nearest_place

Row = dict[str, Any]
"""Values by column. docs/results.md lists the columns."""

_TASKS = "farm.engine.worker.tasks"


@dataclass(frozen=True, kw_only=True)
class Task:
    module: str
    """Its `run(job, task, context)` does the work, in a slot's child process."""
    keys: tuple[str, ...] = ()
    """Other cases than the job's whose cached kernels it needs."""
    uses_device: ClassVar[bool] = True
    """This is false for a task that only directs other processes, so that its worker leaves the GPU to them."""


@dataclass(frozen=True, kw_only=True)
class Measure(Task):
    module: str = f"{_TASKS}.measure"
    timer: str | None = None
    """Takes the place of the setting --timer for this job."""
    with_control: bool = False
    calm_us: float = math.inf
    """The control's best time in other processes."""
    patience: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Compile(Task):
    module: str = f"{_TASKS}.compile"
    target: str | None = None
    """None is the slot's own."""
    is_idle: bool = False
    """Compiles nothing. It only makes a slot start."""


@dataclass(frozen=True, kw_only=True)
class Verify(Task):
    module: str = f"{_TASKS}.verify"
    target: str | None = None
    entry: str | None = None
    """If given, the job hits only if it finds exactly this entry of the cache."""


@dataclass(frozen=True, kw_only=True)
class MeasureCeilings(Task):
    module: str = f"{_TASKS}.ceilings"
    dtypes: tuple[str, ...]


@dataclass(frozen=True)
class Entrant:
    role: str
    candidate: Candidate
    solution: str | None = None
    failure: Mapping[str, str] | None = None
    """The status and message of its row, if it has already failed to compile."""


@dataclass(frozen=True, kw_only=True)
class Race(Task):
    module: str = f"{_TASKS}.race"
    stage: str
    entrants: tuple[Entrant, ...]
    incumbents: int
    """This many entrants, from the first, must take part. The others join in order, while time and memory allow."""
    binaries: Mapping[str, str] = field(default_factory=dict)
    """By digest, the candidate that was timed with each binary."""
    default_us: float | None = None
    seconds: float = math.inf
    share: float = 1.0
    """The part of its usual time that a budget leaves the race."""
    checks_winner: bool = False
    """If the candidate wins, it must pass --winner-checks too."""

    @property
    def candidates(self) -> tuple[Entrant, ...]:
        return self.entrants[self.incumbents :]


@dataclass(frozen=True)
class Launch:
    """How a job's process is started."""

    python: str | None = None
    """None is the slot's own interpreter."""
    variables: tuple[tuple[str, str], ...] = ()
    is_plain: bool = False
    """Leaves torch's settings and the allocator as a user's program finds them."""
    is_alone: bool = False
    """No other slot works meanwhile, so it may use their memory."""


@dataclass(frozen=True)
class Winner:
    """From a tuning database."""

    key: str
    command: str
    """The case that it was tuned for, which may be another spelling of the job's."""
    candidate: Candidate
    solution: str | None = None
    searched_key: str | None = None
    """If a range serves the case, the entry that has that range."""


@dataclass(slots=True, kw_only=True)
class Job:
    id: str
    """Names the same work in every session of a run, which is how a resumed run knows what is missing."""
    cost: float
    """Estimated seconds. Only ratios between jobs matter; the scale is learnt while running."""
    task: Task = Measure()
    generation: int = 0
    """Jobs of different generations never share a process, and lower ones run first."""
    launch: Launch = Launch()

    key: str
    op: str
    direction: str
    dtype: str
    command: str
    count: int
    file: str
    line: int
    position: int

    candidate: Candidate
    repeat: int = 0
    stage: str | None = None
    race: int | None = None
    role: str | None = None
    kind: str | None = None
    """With --each-kind, the one kind of device to run it on, in place of all."""
    winners: Mapping[Place, Winner | None] | None = None
    """None for a place where the candidate stays."""
    winner: Winner | None = None
    """The one that `on` chose."""
    failed_parts: tuple[int, ...] = ()
    """See `Context.enter_part`."""

    def on(self, here: Place) -> "Job":
        """The job as one slot runs it: with the winner for that slot's own target, if there is one."""
        if not self.winners:
            return self
        winner = self.winners[place] if (place := nearest_place(self.winners, here)) else None
        return replace(
            self, winners=None, winner=winner, candidate=winner.candidate if winner else self.candidate
        )

    def row(self) -> dict[str, Any]:
        """The columns that are known before the job runs."""
        known = {name: getattr(self, name) for name in _ROW_FIELDS}
        return known | self.candidate.columns() | {"job": self.id, "tuned": True if self.winner else None}


def kind_suffix(kind: str | None) -> str:
    """With --each-kind, this follows a job's id in the column `job`."""
    return f"@{kind}" if kind else ""


_ROW_FIELDS = (
    *("key", "op", "direction", "dtype", "command", "count", "file", "line", "position"),
    *("repeat", "stage", "race", "role"),
)
