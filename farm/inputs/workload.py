"""What reading a workload gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from farm.core.manifest import InputFile, Rejection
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


@dataclass(slots=True)
class Workload:
    cases: list[Case] = field(default_factory=list)
    """In order of first appearance."""
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[InputFile] = field(default_factory=list)


class Listed(NamedTuple):
    """A command that comes from a problem set, and not from text."""

    file: str
    line: int
    words: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    fault: str | None = None
