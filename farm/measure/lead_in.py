"""Decides how many untimed calls lead up to a sample on a CPU, so that it finds the caches as a tight loop does.

A check takes time and moves data. Meanwhile the case's tensors leave the last cache, and they need several calls to
settle in it again. The number is computed and not searched for, so that rivals and nights are all treated alike.
"""

import math

from farm.core.timers import HOST_CLOCK
from farm.host.memory import PRIVATE_CACHE_BYTES, last_cache_bytes
from farm.kernels.timer import Timer
from registry import Signature
from registry.dtypes import DTYPES

_MOST_CALLS = 8
_BYTES_PER_SECOND = 10e9  # One core reads main memory at about this rate.
# The lead-in may last as long as reading the case's tensors this many times. A call that takes longer hardly
# notices where they were.
_REFILLS = 4
# A lead-in of one call changes a time very little, so it is left out for a call that takes longer than this.
_COSTLY_SECONDS = 0.005
# After a pause, a core may run wide vector instructions at a third of its speed for up to this long.
_WAKING_SECONDS = 500e-6
_LONGEST_CALL_TO_WAKE_SECONDS = 0.003


class LeadIn:
    """A LeadIn knows how long one case's tensors take to return to the caches."""

    def __init__(self, signature: Signature, *, wakes_core: bool = False) -> None:
        """With `wakes_core`, the lead-in also lasts until the core's vector units run at their full speed."""
        self._wakes_core = wakes_core
        size = signature.bytes()
        depends_on_last_cache = PRIVATE_CACHE_BYTES < size <= 2 * last_cache_bytes()
        self._seconds = _REFILLS * size / _BYTES_PER_SECOND if depends_on_last_cache else 0.0
        updated_bytes = sum(
            spec.extent * DTYPES[spec.dtype].bytes for spec in signature.inputs() if spec.mutated
        )
        self._restoring_seconds = updated_bytes / _BYTES_PER_SECOND

    def calls(self, call_seconds: float, timer: Timer) -> int:
        """Returns the number of untimed calls, which is 0 if the case needs none or its caches are to be cold."""
        if (timer.name, timer.cache_state) != (HOST_CLOCK, "warm"):
            return 0
        seconds = max(call_seconds + self._restoring_seconds, 1e-9)
        wakes_core = self._wakes_core and seconds < _LONGEST_CALL_TO_WAKE_SECONDS
        to_wake = min(timer.most_loops, math.ceil(_WAKING_SECONDS / seconds)) if wakes_core else 0
        to_refill = min(_MOST_CALLS, math.floor(self._seconds / seconds))
        return max(to_wake, 0 if to_refill == 1 and seconds > _COSTLY_SECONDS else to_refill)
