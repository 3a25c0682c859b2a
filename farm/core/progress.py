"""How far a run has come."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    failed: int
    slots: int
    seconds_left: float | None
    unit: str = ""
    """What is counted, if not cases."""


ProgressCallback = Callable[[Progress], None]
