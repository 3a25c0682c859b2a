"""This task times a matrix product as a user would by hand, as a second opinion on farm's timers.

It shares no code with those timers on purpose, since a fault in shared code would be in both readings.
"""

import time
from dataclasses import dataclass
from typing import Any

from farm.core.jobs import Job, Task
from farm.core.status import OK
from farm.engine.worker.context import Context

_SECONDS_PER_SIZE = 0.1  # A GPU needs about this long to raise its clock.
_FEWEST_CALLS = 5


@dataclass(frozen=True, kw_only=True)
class ReadWallClock(Task):
    """The task tries square float32 products of these sizes, and stops at the first that takes `least_us`."""

    module: str = __name__
    sizes: tuple[int, ...]
    least_us: float = 0.0


def run(job: Job, task: ReadWallClock, context: Context) -> list[dict[str, Any]]:
    """Returns one row, which has the shortest call in `min_us` and the size in `answer`."""
    for size in task.sizes:
        if (shortest_us := _time_product(size, context.device.torch_device)) >= task.least_us:
            break
    return [{"status": OK, "min_us": shortest_us, "answer": size}]


def _time_product(size: int, device: Any) -> float:
    import torch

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
