"""What reading a workload gives."""

from dataclasses import dataclass, field

from registry.signature import Signature


@dataclass(slots=True)
class Case:
    """One distinct problem, and where it first appears."""

    signature: Signature
    key: str
    command: str
    """The canonical line, which parses back to exactly this case."""
    count: int
    file: str
    line: int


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


@dataclass(slots=True)
class Workload:
    cases: list[Case] = field(default_factory=list)
    """In order of first appearance."""
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[InputFile] = field(default_factory=list)
