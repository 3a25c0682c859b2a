"""What reading a workload gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.core.manifest import InputFile, Rejection
from farm.core.serving import RequestedFile
from registry.signature import Signature

_MOST_GUESSED = 2_000
"""Once the guesses of a case have this many characters, no more are added."""


@dataclass(slots=True)
class Case:
    """A Case is one distinct signature, with its count and the line on which it first appears."""

    signature: Signature
    key: str
    command: str
    """This is the canonical command, which parses back to exactly this case."""
    count: int
    file: str
    line: int
    guessed: str | None = None
    """This says what farm guessed on any of the case's lines. It is no part of the key."""
    engine: str | None = None
    """This serving engine lacks a config file for the case, so its kernel runs unless a flag chooses another."""

    @classmethod
    def of(cls, signature: Signature, count: int, file: str, line: int) -> "Case":
        """Returns the case with the signature's own key and command."""
        return cls(signature, signature.key, signature.command(), count, file, line)

    def mark(self, guesses: Iterable[str]) -> None:
        """Adds each of the guesses that `guessed` does not have yet."""
        for guess in guesses:
            if self.guessed is None:
                self.guessed = str(guess)
            elif guess not in self.guessed and len(self.guessed) < _MOST_GUESSED:
                self.guessed += f"; {guess}"


@dataclass(slots=True)
class Workload:
    """A Workload holds the cases of all input files, and the rejections and warnings from reading them."""

    cases: list[Case] = field(default_factory=list)
    """The cases are in the order in which they first appear."""
    rejected: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: list[InputFile] = field(default_factory=list)
    config_files: list[RequestedFile] = field(default_factory=list)
    """A serving engine lacks these files. Each has the keys of its cases."""


class Listed(NamedTuple):
    """A Listed is a command that comes from a problem set, and not from text."""

    file: str
    line: int
    words: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    fault: str | None = None
    is_default: bool = False
    """This is true for a problem's default case, which is left out if a list has a command for that problem."""
