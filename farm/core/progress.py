"""How far a run has come."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A Progress says how far a run has come, and how long the rest may take."""

    done: int
    total: int
    failed: int
    slots: int
    seconds_left: float | None
    unit: str = ""
    """This names what is counted. It is empty for cases."""


ProgressCallback = Callable[[Progress], None]
