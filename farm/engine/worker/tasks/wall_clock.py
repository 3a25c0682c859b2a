"""This task times a matrix product as a user would by hand, as a second opinion on farm's timers.

It shares no code with those timers on purpose, since a fault in shared code would be in both readings.
"""

import time

import torch

from farm.core.tasks import ReadWallClock
from farm.engine.worker.context import Context

_SECONDS_PER_SIZE = 0.1  # A GPU needs about this long to raise its clock.
_FEWEST_CALLS = 5


def run(task: ReadWallClock, context: Context) -> tuple[int, float]:
    """Returns the size at which it stopped, and the shortest call of that size in microseconds."""
    for size in task.sizes:
        if (shortest_us := _time_product(size, context.device.torch_device)) >= task.least_us:
            break
    return size, shortest_us


def _time_product(size: int, device: torch.device) -> float:
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    a, b = (torch.randn(size, size, device=device) for _ in range(2))
    torch.mm(a, b)
    synchronize()
    seconds: list[float] = []
    deadline = time.monotonic() + _SECONDS_PER_SIZE
    while len(seconds) < _FEWEST_CALLS or time.monotonic() < deadline:
        started = time.monotonic()
        torch.mm(a, b)
        synchronize()
        seconds.append(time.monotonic() - started)
    return 1e6 * min(seconds)
