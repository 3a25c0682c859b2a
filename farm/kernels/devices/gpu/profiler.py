"""Profiles one call with the vendor's profiler (CUPTI or ROCm's), through PyTorch.

The call runs between two spinning kernels, the markers. They show that the profiler recorded the whole call, since
it can lose its records without an error. They also show which stream is current, and where events on it would lie.

NVIDIA's profiler stays attached afterwards, which may raise `launch_us` and the timers that count launches.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from farm.core.torch_internals import gpu_sleep
from farm.kernels.devices.gpu.launchers import own_work
from farm.kernels.timer import CallProfile

_MARKER = "spin_kernel"
_MARKER_CYCLES = 1000
# NVIDIA's profiler writes "Memcpy DtoH", and AMD's writes that or "CopyDeviceToHost".
_COPY_TO_HOST, _COPY_TO_DEVICE = re.compile("DtoH|DeviceToHost"), re.compile("HtoD|HostToDevice")


def profile_call(
    call: Callable[[], Any], hold_cycles: int = _MARKER_CYCLES, *, with_torch_ops: bool = False
) -> tuple[CallProfile | None, Any]:
    """Makes the call once, and returns its profile and its result. The profile is None if the profiler failed.

    The first marker holds the stream for `hold_cycles`, so that the host can queue the whole call behind it.
    """
    if torch.profiler.ProfilerActivity.CUDA not in torch.profiler.supported_activities():
        return None, call()
    hold_ended = torch.cuda.Event()
    torch.cuda.synchronize()
    with warnings.catch_warnings(action="ignore"):
        session = torch.autograd.profiler.profile(use_device="cuda", use_kineto=True, use_cpu=with_torch_ops)
    with session:
        gpu_sleep(hold_cycles)
        hold_ended.record()
        result = call()
        gpu_sleep(_MARKER_CYCLES)
        was_queued_in_time = not hold_ended.query()
    assert session.kineto_results is not None
    return _read_profile(session.kineto_results.events(), was_queued_in_time), result


def _read_profile(events: Sequence[Any], was_queued_in_time: bool) -> CallProfile | None:
    events = sorted(
        (event for event in events if not event.is_user_annotation()), key=lambda event: event.start_ns()
    )
    on_device = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
    markers = [event for event in on_device if _MARKER in event.name()]
    stream = markers[0].device_resource_id() if markers else None
    markers = [marker for marker in markers if marker.device_resource_id() == stream]
    if len(markers) < 2:
        return None
    opening, closing = markers[0], markers[-1]
    work = [event for event in on_device if event is not opening and event is not closing]
    names = tuple(event.name() for event in work)

    def is_between_markers(event: Any) -> bool:
        # If the host fell behind, the gap between the markers is wide by accident, and proves nothing.
        return (
            was_queued_in_time
            and opening.end_ns() <= event.start_ns() <= event.end_ns() <= closing.start_ns()
        )

    first_copy_to_host = next((at for at, name in enumerate(names) if _COPY_TO_HOST.search(name)), len(names))
    return CallProfile(
        kernels=names,
        kernel_seconds=sum(event.duration_ns() for event in work) / 1e9,
        has_unjoined_work=any(
            event.device_resource_id() != stream and not is_between_markers(event) for event in work
        ),
        computes_on_host=any(_COPY_TO_DEVICE.search(name) for name in names[first_copy_to_host:]),
        torch_ops=_nested_ops([event for event in events if event.name().startswith("aten::")]),
        own_seconds=sum(event.duration_ns() for event in own_work(work, events)) / 1e9,
    )


def _nested_ops(ops: Sequence[Any]) -> dict[str, set[str]]:
    """Takes the ops in the order in which they started, and returns the names of the ops inside each."""
    nested: dict[str, set[str]] = {}
    running: list[Any] = []
    for op in ops:
        running = [outer for outer in running if outer.end_ns() > op.start_ns()]
        for outer in running:
            nested[outer.name()].add(op.name())
        nested.setdefault(op.name(), set())
        running.append(op)
    return nested
