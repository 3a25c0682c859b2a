"""The steps that farm can do with a model, and the finding that each step reports."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from farm.core.errors import FarmError
from farm.core.tasks import Task
from farm.kernels.plugin_sources import Plugin
from farm.store.database.entry import Entry

Finding = TypeVar("Finding")


class ModelFailed(FarmError):
    """The model could not be run, or runs in a way that farm cannot judge."""


@dataclass(frozen=True, kw_only=True)
class ModelCalls:
    """ModelCalls holds the cases that one call of a model runs, with their counts, and the time of that call."""

    commands: dict[str, int]
    coverage: float | None
    missing: list[str]
    settings: dict[str, Any]
    """Under these settings, a case runs as it does in the model."""
    default_us: float
    times_us: dict[str, float] = field(default_factory=dict)
    """This is the time of all calls of each command inside the model, so on the model's own values."""
    guesses: dict[str, list[str]] = field(default_factory=dict)
    """This says what was guessed, for each command that may not be the call that it stands for."""


@dataclass(frozen=True, kw_only=True)
class WinnerChecks:
    """WinnerChecks says how each winner did at the places where the model calls it."""

    faults: dict[str, str]
    """For the key of each winner that cannot be used, this says why."""
    saved_us: dict[str, float]
    """For the key of each winner that the model ran, this is the time that it saves in one call of the model."""


@dataclass(frozen=True, kw_only=True)
class CallTimes:
    """CallTimes holds paired times of whole calls of a model, without and with the winners."""

    wrong: list[str] = field(default_factory=list)
    """These are the keys of the winners to drop. If there are any, `note` says why and nothing was timed."""
    used: list[str] = field(default_factory=list)
    default_us: list[float] = field(default_factory=list)
    tuned_us: list[float] = field(default_factory=list)
    note: str | None = None


@dataclass(frozen=True)
class ModelStep(Generic[Finding]):
    """A ModelStep is the base of the things that farm can do with a model. Each kind reports one type of finding."""

    entries: tuple[Entry, ...] = ()
    """These are the winners to try in the model."""
    name: ClassVar[str]
    finding_type: ClassVar[type[Any]]


class CaptureCalls(ModelStep[ModelCalls]):
    """This step records which cases the model calls."""

    name = "capture"
    finding_type = ModelCalls


class CheckWinners(ModelStep[WinnerChecks]):
    """This step checks and times each winner at the place where the model calls it."""

    name = "check_winners"
    finding_type = WinnerChecks


class TimeCalls(ModelStep[CallTimes]):
    """This step times the whole model, with and without the winners."""

    name = "time_calls"
    finding_type = CallTimes


@dataclass(frozen=True, kw_only=True)
class RunModel(Task):
    """This task makes a model from the text of its file, and does one step with it."""

    source: Plugin
    own_registry: dict[str, str]
    """If the model has a module of its own named `registry`, this holds the text of its files, by path."""
    factory: str
    step: ModelStep[Any]
    seconds: float
    """This limits the time to make the model, and the time of each call. A budget does not shorten it."""
