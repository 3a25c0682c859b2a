"""What `run.json` holds. docs/results.md describes it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from farm.core.environment import Environment
from farm.core.ranges import Range
from farm.core.settings import Settings

STANDARD_INPUT_NAME = "<stdin>"


@dataclass(frozen=True, slots=True)
class Rejection:
    """Text that looks like a command but does not describe a problem."""

    file: str
    line: int
    cause: str
    text: str
    """The start of the line."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.cause}"


@dataclass(slots=True)
class InputFile:
    """What became of one file."""

    path: str
    lines: int = 0
    commands: int = 0
    """Commands that parsed. A count in front of one does not multiply this."""
    skipped: int = 0
    """Blank lines, comments and unrelated text."""
    rejected: int = 0
    """Exact, even where `Workload.rejected` is cut off."""
    coverage: float | None = None
    """For a capture, the share of the program's time that its commands cover."""
    traced_on: str | None = None
    traced_us: dict[str, float] = field(default_factory=dict)
    """For a GPU's trace, that device, and by key the time that a call took there."""
    is_from_set: bool = False
    """It came by --problems, and is no command list."""


@dataclass(frozen=True)
class PluginDigest:
    origin: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """The most that a kind of device was measured to deliver."""

    flops_per_s: dict[str, float | None]
    """By dtype; None for one that has no matrix product."""
    bytes_per_s: float
    buffer_bytes: int | None = None
    environment: str | None = None


@dataclass(frozen=True)
class TakenOut:
    """A device that a run stopped using."""

    environment: str
    slot: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ModelGain:
    """What the kept winners do for a whole call, on one kind of device. It has no figures if the call failed."""

    name: str
    kind: str
    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    default_us: float | None = None
    tuned_us: float | None = None
    pairs: int = 0
    winners: int = 0
    cases_us: float = 0.0
    """The sum of count x time over its cases, untuned. The rest of `default_us` is Python and dispatch."""
    message: str | None = None


@dataclass(kw_only=True)
class RunSetup:
    """What a run measured, how and where. A series of nights keeps this much of each."""

    settings: Settings
    environments: dict[str, Environment]
    inputs: list[InputFile]
    plugins: list[PluginDigest] = field(default_factory=list)

    @property
    def kinds(self) -> list[str]:
        return sorted({each.kind for each in self.environments.values()})


@dataclass(kw_only=True)
class Manifest(RunSetup):
    plan: str = "run"
    """The command that made the run."""
    farm: str = ""
    state: Literal["running", "finished"]
    created: str = ""
    finished: str | None = None
    sessions: int = 0
    cases: int = 0
    planned: int
    rejected: list[Rejection]
    warnings: list[str] = field(default_factory=list)
    measurement: dict[str, Any] = field(default_factory=dict)
    tuning_db: str | None = None
    ceilings: dict[str, Ceiling] = field(default_factory=dict)
    taken_out: list[TakenOut] = field(default_factory=list)
    cut_short: int = 0
    """Cases whose search the budget ended."""
    between: list[str] = field(default_factory=list)
    """The keys of the cases that were left to ranges."""
    ranges: dict[str, dict[str, list[Range]]] = field(default_factory=dict)
    """By kind, and by the key of the winner that has them."""
    model: list[ModelGain] | None = None
    """For a model's tuning. It is empty until the winners have been judged."""
    dropped: dict[str, dict[str, str]] = field(default_factory=dict)
    """By kind and key, why a winner was not kept in the model."""


def coverage_lines(run: RunSetup) -> list[str]:
    return [
        f"{each.path} covers {each.coverage:.1%} of the time of the program that it was captured from."
        for each in run.inputs
        if each.coverage is not None
    ]
