"""Tests whether a kernel is as fast on values that it has never seen as its samples say.

A right answer on new values cannot be had without the work, so the quickest such call bounds the true cost.
"""

import math
import statistics

from farm.measure.checked_call import CheckedCall, Timing
from farm.measure.draws import Draw

_SLACK = 1.25
_SLACK_BESIDE_REWRITES = 1.15
_ROUNDS, _ROUNDS_IF_SLOW = 7, 4
_SLOW_SECONDS = 0.005  # beside this, the state of the caches matters little
_LONE_CALL_SECONDS = 1e-6  # what a call costs more alone than in a loop


class Audit:
    def __init__(self, checked: CheckedCall, *, trusts_rivals: bool) -> None:
        """With `trusts_rivals`, values count as new although their reference was computed for a rival."""
        self._checked, self._trusts_rivals = checked, trusts_rivals
        self._spares = 0
        self._seconds: list[float] = []
        self._rewritten: list[float] = []
        self._copy_seconds = math.inf

    def time_first(self, draw: Draw) -> Timing:
        """The kernel's first call on these values."""
        counts = self._trusts_rivals or not draw.was_judged
        if min(self._seconds, default=math.inf) < _SLOW_SECONDS and self._checked.draws.is_roomy:
            timing, rewrites = self._checked.time_amid_rewrites(draw)
            self._rewritten += rewrites.call_seconds
            self._copy_seconds = min(self._copy_seconds, rewrites.copy_seconds)
        else:
            timing = self._checked.time(draw)
        if counts:
            self._seconds.append(timing.seconds)
        return timing

    def forget_times(self) -> None:
        """Drops the times so far, because another timer took them."""
        self._seconds.clear()
        self._rewritten.clear()

    def time_new(self) -> Timing:
        self._spares += 1
        return self.time_first(self._checked.draws.spare(self._spares - 1 if self._trusts_rivals else None))

    def holds(self, seconds: float) -> bool:
        """Makes calls on new values until one bears out that time, or too many have not."""
        for _ in range(_ROUNDS if seconds < _SLOW_SECONDS else _ROUNDS_IF_SLOW):
            if self._bears_out(seconds):
                return True
            self.time_new()
        return self._bears_out(seconds)

    def _bears_out(self, seconds: float) -> bool:
        """Writing values cools the caches, so a call may also be as slow as those after a rewrite."""
        allowed = _SLACK * seconds
        if self._rewritten:
            # Refilling the caches cannot take longer than the copy did.
            most = allowed + self._copy_seconds + _LONE_CALL_SECONDS
            allowed = max(allowed, min(most, _SLACK_BESIDE_REWRITES * statistics.median(self._rewritten)))
        return min(self._seconds, default=math.inf) <= allowed
