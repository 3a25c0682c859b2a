"""Keeps the time limit of a child process, which the phases that it reports can move."""

import contextlib
from collections.abc import Callable, Iterator
from time import monotonic

from farm.host.replies import Phase

# A build ends its own compiler at the limit, which costs no process. The parent's limit must come later.
_BUILD_GRACE_SECONDS = 15.0


class TimeLimit:
    """A TimeLimit is a deadline that a phase can start again, or set aside for a while."""

    seconds: float
    """This is the length of the current limit."""

    def __init__(self, seconds: float) -> None:
        self._set_aside: list[tuple[float, float]] = []
        """Each item has a limit's length, and the seconds that are left of it."""
        self._start(seconds)

    @property
    def seconds_left(self) -> float:
        """This is negative once the limit has passed."""
        return self._deadline - monotonic()

    def follow(self, phase: Phase) -> None:
        """Changes the limit as the phase says."""
        if phase.pauses_limit:
            self._set_aside.append((self.seconds, self.seconds_left))
        if phase.seconds is not None:
            self._start(phase.seconds)
        if phase.resumes_limit and self._set_aside:
            self.seconds, left = self._set_aside.pop()
            self._deadline = monotonic() + left

    def _start(self, seconds: float) -> None:
        self.seconds, self._deadline = seconds, monotonic() + seconds


@contextlib.contextmanager
def build_phase(report: Callable[[Phase], None], name: str, seconds: float, earlier: str) -> Iterator[None]:
    """Gives a native build its own time limit. Afterwards, the `earlier` phase goes on with the time that it had."""
    report(Phase(name, seconds + _BUILD_GRACE_SECONDS, pauses_limit=True))
    try:
        yield
    finally:
        report(Phase(earlier, resumes_limit=True))
