"""The values of the column `timer`, which says what a row's time counts.

Two times can be ranked against each other only if they have the same value here.
"""

from collections.abc import Iterable

HOST_CLOCK = "host_clock"
"""The whole call on a CPU."""
EVENTS = "device_events"
"""The GPU's time between two events, without the time that the host needs to launch the kernels."""
GRAPH = "device_graph"
"""The GPU's time for the call when it is replayed from a CUDA or HIP graph."""
PROFILER = "device_profiler"
"""The sum of the times of the call's kernels, as the GPU's profiler reports them."""
EVENTS_WITH_LAUNCH = "device_events_with_launch"
"""The GPU's time between two events, including the gaps in which the GPU waits for the host."""
HOST_CLOCK_WITH_LAUNCH = "host_clock_with_launch"
"""The host's time from the start of the call until every stream of the GPU is idle."""

# Each timer counts everything that the timer before it counts.
FROM_NARROW_TO_WIDE = (EVENTS, EVENTS_WITH_LAUNCH, HOST_CLOCK_WITH_LAUNCH)


def common_timer(names: Iterable[str]) -> str | None:
    """Returns the timer that rivals with these timers must share, or None if none of them needs to change."""
    used = set(names).intersection(FROM_NARROW_TO_WIDE)
    return max(used, key=FROM_NARROW_TO_WIDE.index) if len(used) > 1 else None


def default_timer(target: str) -> str:
    """Returns a target's usual timer under `--timer events`. Stored data that names no timer used this one."""
    return HOST_CLOCK if target.startswith("cpu") else EVENTS
