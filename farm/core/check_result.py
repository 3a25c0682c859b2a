"""What `farm.check` returns."""

from dataclasses import dataclass
from typing import Any

from farm.core.status import OK


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckResult:
    """A CheckResult is true only if the kernel passed. Its repr says what is wrong, so pytest's `assert` shows that."""

    status: str
    """This is a row's status, such as `ok`, `mismatch` or `error`."""
    message: str = ""
    median_us: float | None = None
    speedup: float | None = None
    """This is the reference's time over the kernel's, measured in turns."""
    inputs: Any = None
    """These are the arguments of the failing call: a tuple, or a dict if they were given as one."""
    actual: Any = None
    """This is the failing call's output, or a tuple if there are several. Updated inputs and gradients come last."""
    expected: Any = None
    """This is what the reference gives for `inputs`, in the form of `actual`."""
    error: Exception | None = None
    """This is the exception that the kernel raised, with its traceback."""

    def __bool__(self) -> bool:
        return self.status == OK

    def __repr__(self) -> str:
        figures = [] if self.median_us is None else [f"{self.median_us:,.1f} us"]
        figures += [] if self.speedup is None else [f"{self.speedup:.2f}x as fast as the reference"]
        details = "; ".join(filter(None, (", ".join(figures), self.message)))
        return f"{self.status}: {details}" if details else self.status
