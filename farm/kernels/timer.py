"""Defines the interface of a timer, and the record of one profiled call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from registry import Unsupported


class Timed(NamedTuple):
    """This is the outcome of timing one sample."""

    seconds: float
    """This is the time of all the sample's calls together."""
    result: Any
    """This is what the last call returned."""
    launch_seconds: float | None = None
    """This is the time that the host needed to queue the calls, if `seconds` leaves it out."""
    was_repeated: bool = False
    """This is true if the timer made extra calls. That matters to an op that updates its inputs."""


class Timer(Protocol):
    """A timer measures calls on one device."""

    name: str
    """This is the value of the column `timer`. `farm.core.timers` lists them."""
    cache_state: str
    most_loops: int
    """This is the largest number of calls that one sample may hold."""

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        """Makes the call `loops` times in a row, and measures them together."""


class CannotBeTimed(Unsupported):
    """The timer that the user chose cannot measure this call."""


class CaptureFailed(CannotBeTimed):
    """A graph capture failed. That leaves torch's allocator and random state unusable in this process."""


def cannot_capture(cause: str) -> str:
    """Returns the message for a call that --timer graph cannot measure."""
    return f"the call cannot be captured in a graph ({cause}); use --timer events or --timer profiler"


@dataclass(frozen=True)
class CallProfile:
    """A CallProfile holds what the device's profiler recorded during one call."""

    kernels: tuple[str, ...]
    """These are the names of the device's kernels and memory copies, in the order in which they started."""
    kernel_seconds: float
    """This is the sum of their times, over all streams."""
    has_unjoined_work: bool
    """This is true if work on another stream ran outside the span that events on the current stream would measure."""
    computes_on_host: bool
    """This is true if the call copied data to the host, and later copied data back to the device."""
    torch_ops: Mapping[str, set[str]]
    """For each PyTorch op that ran, this has the names of the ops that ran inside it."""
    own_seconds: float = 0.0
    """This is the part of `kernel_seconds` that was not spent in PyTorch's kernels. It needs `torch_ops`."""
