"""What the process that runs a model is asked, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.core.errors import FarmError
from farm.core.tasks import Task
from farm.kernels.plugins import Plugin
from farm.store.database.entry import Entry


class ModelFailed(FarmError):
    """The model could not be run, or runs in a way that farm cannot judge."""


@dataclass(frozen=True, kw_only=True)
class RunModel(Task):
    source: Plugin
    factory: str
    step: str
    """A method of `ModelUnderTest`."""
    entries: Sequence[Entry] | None
    seconds: float
    """The limit on making the model, and on each call. A budget does not shorten it."""


@dataclass(frozen=True, kw_only=True)
class ModelCalls:
    commands: dict[str, int]
    coverage: float | None
    missing: list[str]
    settings: dict[str, Any]
    """Those under which a case runs as it does in the model."""
    default_us: float


@dataclass(frozen=True, kw_only=True)
class WinnerChecks:
    faults: dict[str, str]
    """By key, why a winner cannot be used."""
    saved_us: dict[str, float]
    """By key, in one call of the model, for each winner that it ran."""


@dataclass(frozen=True, kw_only=True)
class CallTimes:
    wrong: list[str] = field(default_factory=list)
    """The keys of the winners that change the outputs. If there are any, nothing was timed."""
    used: list[str] = field(default_factory=list)
    default_us: list[float] = field(default_factory=list)
    tuned_us: list[float] = field(default_factory=list)
    note: str | None = None
