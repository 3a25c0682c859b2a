"""What a check of a kernel's answer allows, and what it finds."""

import math
from dataclasses import dataclass

HARD, PLAIN = "hard", "plain"
"""These are the choices of --values."""


@dataclass(frozen=True)
class Tolerance:
    """A Tolerance limits the RMS error of an output, and the error of its worst element."""

    rms: float
    worst: float


@dataclass(frozen=True)
class CheckOptions:
    """CheckOptions say how a kernel is checked, and which less exact arithmetic it may use."""

    tf32: bool = False
    reduced_precision_sums: bool = False
    scale: float = 1.0
    full: bool = False
    """If this is true, the whole output is compared, and never a projection of it."""
    has_fill: bool = False
    """This is true if a program's own inputs give the output large elements, such as a mask's, beside small ones."""
    could_allow_tf32: bool = False
    """This is true if `--tf32 all` would loosen the limits. A mismatch of that size then suggests the flag."""
    margin: float = 1.0
    """An output is refused only if its errors are over this multiple of their limits."""


DEFAULT_OPTIONS = CheckOptions()


@dataclass(frozen=True)
class Figures:
    """Figures hold the errors of one output.

    An error is relative to the size of its element or of a typical element, whichever is larger.
    """

    rms_error: float
    max_error: float
    limits: Tolerance

    @property
    def severity(self) -> float:
        """Returns the share of the tolerance that was used. A value over 1 is a mismatch."""
        if not self.limits.rms:
            return math.inf if self.max_error else 0.0
        return max(self.rms_error / self.limits.rms, self.max_error / self.limits.worst)


class Mismatch(Exception):
    """A kernel gave a wrong answer."""

    outputs: tuple[object, ...] = ()
    """These are the outputs of the failing call, if it returned any."""

    def __init__(self, message: str, figures: Figures | None = None, seed: int | None = None) -> None:
        """Pass `seed` if the failing input values were drawn with another seed than the case's own."""
        super().__init__(message)
        self.figures, self.seed = figures, seed
