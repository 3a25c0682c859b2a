"""The unit of work that the engine schedules, and that ends in exactly one set of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from farm.core import status
from farm.core.bundles import Bundle
from farm.core.candidate import Candidate
from farm.core.environment import Place, nearest_place
from farm.core.rows import Row
from farm.core.tasks import Measure, Race, Task

_MEASURE = Measure()

FailedBuilds = Mapping[str, tuple[str, str]]
"""This has the status and the message of each native build that has failed, by the build's key."""


@dataclass(frozen=True)
class Launch:
    """A Launch says how the process for a job is started."""

    python: str | None = None
    """None means the slot's own interpreter."""
    variables: tuple[tuple[str, str], ...] = ()
    is_plain: bool = False
    """If this is true, torch's settings and the allocator stay as a user's program finds them."""
    is_alone: bool = False
    """If this is true, no other slot works meanwhile, so the process may use their memory."""


@dataclass(frozen=True)
class Winner:
    """A Winner is the candidate that a tuning database names for a case."""

    key: str
    command: str
    """The winner was tuned for this case, which may be another spelling of the job's case."""
    candidate: Candidate
    solution: str | None = None
    searched_key: str | None = None
    """If the case is served by a range of sizes, this is the key of the entry that has the range."""


class JobPlugin(Protocol):
    """A JobPlugin is a `farm.kernels.plugin_sources.Plugin`, which this layer cannot import."""

    @property
    def bundles(self) -> tuple[Bundle, ...]:
        """These files reach a node before the plugin is loaded there."""


@dataclass(slots=True, kw_only=True)
class Job:
    """A Job is one piece of work for a slot. Work on a case is a `CaseJob`."""

    id: str
    """The id names the same work in every session of a run, so a resumed run can tell what is missing."""
    task: Task
    cost: float = 1.0
    """This estimates the job's seconds. Only ratios between jobs matter, since the engine learns the scale."""
    generation: int = 0
    """Jobs of different generations never share a process, and lower generations run first."""
    launch: Launch = Launch()
    kind: str | None = None
    """With --each-kind, the job runs only on this kind of device. None means every kind."""
    bundles: tuple[Bundle, ...] = ()
    """These files reach the node before the job runs, as do those of its task and its plugins."""
    is_isolated: bool = False
    """If this is true, the job runs in a fork that runs nothing else, and what it leaves behind ends with it."""
    plugins: tuple[JobPlugin, ...] = ()
    """These are loaded after the slot's own, for this job alone. So a job that has any is always isolated."""
    failed_builds: FailedBuilds = field(default_factory=dict)
    """These native builds have failed ahead of the job. If it needs one, it gets that error without a compiler."""

    def __post_init__(self) -> None:
        self.is_isolated = self.is_isolated or bool(self.plugins)

    def needed_bundles(self) -> tuple[Bundle, ...]:
        """Returns all the files that must be on the node."""
        of_plugins = (bundle for plugin in self.plugins for bundle in plugin.bundles)
        return (*self.bundles, *self.task.needed_bundles(), *of_plugins)

    def on(self, here: Place) -> Self:
        """Returns the job as a slot at that place runs it."""
        return self

    def row(self) -> Row:
        """Returns the columns that are known before the job runs."""
        return {"job": self.id}

    def case_keys(self) -> set[str]:
        """Returns the keys of the cases whose cached kernels the job may need."""
        return set(self.task.keys)

    def explain(self, row: Row) -> Row:
        """Returns one of the job's rows as it should be stored."""
        return row


@dataclass(slots=True, kw_only=True)
class CaseJob(Job):
    """A CaseJob is work on one case. Its fields become columns of its rows."""

    task: Task = _MEASURE
    key: str
    op: str
    direction: str
    dtype: str
    command: str
    count: int
    file: str
    line: int
    position: int
    guessed: str | None = None
    is_memory_bound: bool = False
    """If this is true, the case's time on a CPU depends on the memory and the cache that all cores share."""

    candidate: Candidate
    repeat: int = 0
    stage: str | None = None
    race: int | None = None
    role: str | None = None
    winners: Mapping[Place, Winner | None] | None = None
    """These are the database's winners. At a place that has None, the job keeps its candidate."""
    winner: Winner | None = None
    """This is the winner that `on` chose."""
    failed_entrants: tuple[int, ...] = ()
    """These entrants of a race have ended an earlier process, so the race is run again without them."""

    def on(self, here: Place) -> Self:
        """Returns the job with the winner for that place as its candidate, if there is such a winner."""
        if not self.winners:
            return self
        winner = winner_at(self.winners, here)
        return replace(
            self, winners=None, winner=winner, candidate=winner.candidate if winner else self.candidate
        )

    def after_crash(self, entrant: int, spent_seconds: float) -> Self:
        """Returns the race to run again without this entrant, in the time that its budget has left."""
        task = self.task
        if isinstance(task, Race):
            task = replace(task, seconds=max(task.seconds - spent_seconds, 0.0))
        return replace(self, task=task, failed_entrants=(*self.failed_entrants, entrant))

    def row(self) -> Row:
        """Returns the columns that are known before the job runs."""
        return {
            "job": self.id,
            "key": self.key,
            "op": self.op,
            "direction": self.direction,
            "dtype": self.dtype,
            "command": self.command,
            "count": self.count,
            "file": self.file,
            "line": self.line,
            "guessed": self.guessed,
            "position": self.position,
            "repeat": self.repeat,
            "stage": self.stage,
            "race": self.race,
            "role": self.role,
            "tuned": True if self.winner else None,
            **self.candidate.columns(),
        }

    def case_keys(self) -> set[str]:
        """Returns the keys of the job's case, of its winners' cases, and of those that its task names."""
        winners = (self.winner, *(self.winners or {}).values())
        return {self.key, *self.task.keys, *(winner.key for winner in winners if winner)}

    def explain(self, row: Row) -> Row:
        """Turns an unsupported winner into an error, since the database promised that it runs."""
        if not self.winner or row["status"] != status.UNSUPPORTED:
            return row
        cause = f"the tuning database's winner cannot run: {row['message']}"
        return row | {"status": status.ERROR, "message": cause}


def winner_at(winners: Mapping[Place, Winner | None], here: Place) -> Winner | None:
    """Returns the winner of the place that is nearest to this one, if there is such a winner."""
    place = nearest_place(winners, here)
    return winners[place] if place else None


def kind_suffix(kind: str | None) -> str:
    """Returns what follows a job's id in the column `job` under --each-kind."""
    return f"@{kind}" if kind else ""
