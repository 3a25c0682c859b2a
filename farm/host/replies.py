"""Everything that a child process can say to its parent.

Users' code runs in the child, so replies travel as JSON and the parent never unpickles them.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from farm.core.rows import Row


@dataclass(frozen=True)
class Phase:
    """A Phase tells the parent what the child is doing, for the row that the parent writes if the child dies."""

    name: str
    """The name completes the sentence "it crashed while ...". If it is empty, the last name still holds."""
    seconds: float | None = None
    """If this is given, the time limit starts again with this length."""
    columns: Row = field(default_factory=Row)
    entrant: int | None = None
    """This is the index of the race's entrant that is running, if one is."""
    pauses_limit: bool = False
    """If this is true, the rest of the current limit is kept until a phase `resumes_limit`."""
    resumes_limit: bool = False


@dataclass(frozen=True)
class Hello:
    """A Hello is the first reply of a worker that has started."""

    process: int
    environment: dict[str, Any]
    registrations: list[str]
    free_device_bytes: int


@dataclass(frozen=True)
class Refused:
    """A Refused reply says why the child cannot do any work."""

    reason: str


@dataclass(frozen=True)
class Forked:
    """A Forked reply says that a template has started a worker."""

    process: int


@dataclass(frozen=True)
class Ended:
    """An Ended reply says that a template's worker has ended."""

    code: int
    """This is the worker's exit status, or minus its signal."""
    is_clean: bool
    """If this is false, a process or a file that the worker made may still be there."""


@dataclass(frozen=True)
class StepResult:
    """A StepResult answers one step of a job that is still running."""

    value: Any


@dataclass(frozen=True)
class Done:
    """A Done reply ends a job. The parent also makes one itself if the child dies."""

    rows: list[Row]
    value: Any = None
    """This is the result of a task that measures no case."""
    needs_fresh_process: bool = False
    """If this is true, the process is dead or damaged, and must run no further job."""
    retry_in_fresh_process: bool = False
    """If this is true, an earlier job of the same process may have caused the failure."""
    was_killed: bool = False
    """If this is true, an operator or a dying node may have sent the signal, so the job may not be at fault."""


Reply = Hello | Refused | Forked | Ended | StepResult | Done
"""A request gets any number of phases, and then one of these."""

_TYPES = {kind.__name__: kind for kind in (Phase, Hello, Refused, Forked, Ended, StepResult, Done)}


def encode(message: Phase | Reply) -> bytes:
    """Encodes a message as JSON. A dataclass inside it becomes a dict."""
    return json.dumps([type(message).__name__, message], default=_fields_of).encode()


def decode(data: bytes) -> Phase | Reply:
    """Decodes what `encode` wrote."""
    name, fields = json.loads(data)
    return _TYPES[name](**fields)


def failure_of(reply: Reply) -> str:
    """Returns the cause that a reply gives for a child's failure to start."""
    assert isinstance(reply, Refused | Done), reply
    return reply.reason if isinstance(reply, Refused) else reply.rows[0]["message"] or ""


def _fields_of(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def without_limit(phase: str) -> str:
    """A phase's name may end by naming the flag that limits its time. That says nothing about a crash."""
    return phase.partition(", which --")[0]
