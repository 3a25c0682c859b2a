"""What a check of a kernel's answer allows, and what it finds."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    rms: float
    worst: float


@dataclass(frozen=True)
class CheckOptions:
    """What the command and the settings allow a kernel, and how it is checked."""

    tf32: bool = False
    reduced_precision_sums: bool = False
    scale: float = 1.0
    full: bool = False
    """Never by projection."""
    could_allow_tf32: bool = False
    """The setting `--tf32 all` would allow this case more, so a mismatch of that size says so."""


DEFAULT_OPTIONS = CheckOptions()


@dataclass(frozen=True)
class Figures:
    """One output's errors, relative to the size of each element or of a typical one, whichever is larger."""

    rms_error: float
    max_error: float
    limits: Tolerance

    @property
    def severity(self) -> float:
        """The share of the tolerance that was used; over 1 is a mismatch."""
        if not self.limits.rms:
            return math.inf if self.max_error else 0.0
        return max(self.rms_error / self.limits.rms, self.max_error / self.limits.worst)


class Mismatch(Exception):
    def __init__(self, message: str, figures: Figures | None = None, seed: int | None = None) -> None:
        """`seed` is that of the values, if they were not the case's own."""
        super().__init__(message)
        self.figures, self.seed = figures, seed
