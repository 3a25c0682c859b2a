"""Weighs an op's misses against its hits, and says when to stop intercepting it, and for how long."""

import time
from collections.abc import Callable

INTERCEPTION_SECONDS = 10e-6
"""What a call pays for entering Python, inside a model whose other work has cooled the caches."""
MISSES_PER_REVIEW = 32
TOLERATED_SHARE = 0.005
"""Of the program's time, which all ops together may lose to misses that no hit has paid for."""

_FIRST_CREDIT_SECONDS = 0.01
_MOST_ACCRUED_SECONDS = 0.003
_LONGEST_PAUSE_SECONDS = 2.0


class Pace:
    """A token bucket. Hits and the program's own running time fill it, and misses drain it."""

    def __init__(
        self, share: float, saved_per_pass: float, clock: Callable[[], float] = time.thread_time
    ) -> None:
        """The clock leaves out idle time, which a server's requests gain nothing from."""
        self._share, self._clock = share, clock
        self._most = _FIRST_CREDIT_SECONDS + saved_per_pass
        self._credit, self._time = _FIRST_CREDIT_SECONDS, clock()

    def begin(self) -> None:
        """What was saved at other sizes, in an earlier `with`, does not pay for this one's misses."""
        self._credit, self._time = min(self._credit, _FIRST_CREDIT_SECONDS), self._clock()

    def add(self, seconds: float) -> None:
        """Negative for a loss."""
        before, self._time = self._time, self._clock()
        accrued = min(
            self._share * max(self._time - before, 0.0), max(_MOST_ACCRUED_SECONDS - self._credit, 0.0)
        )
        self._credit = min(
            max(self._credit + accrued + seconds, -self._share * _LONGEST_PAUSE_SECONDS), self._most
        )

    @property
    def pause_seconds(self) -> float:
        """Until the debt and one more look are paid for. 0 without a debt."""
        if self._credit >= 0:
            return 0.0
        return (MISSES_PER_REVIEW * INTERCEPTION_SECONDS - self._credit) / self._share
