"""Implements the ways to time a call on a GPU. docs/measuring.md says what each one counts."""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from farm.core import timers
from farm.core.errors import FarmError
from farm.core.torch_internals import gpu_sleep
from farm.kernels.clocks import perf_counter
from farm.kernels.devices.gpu.profiler import profile_call
from farm.kernels.timer import CannotBeTimed, CaptureFailed, Timed, cannot_capture

# At 2 GHz, the stream is held for 0.1 ms at first, and for 26 ms at most.
_FIRST_HOLD_CYCLES = 200_000
_LONGEST_HOLD_CYCLES = _FIRST_HOLD_CYCLES * 4**4
# One late launch may be the host's fault. Several in a row mean that the call itself waits for the device.
_TRIES_WITH_THE_LONGEST_HOLD = 3
_MOST_WARM_LOOPS = 32  # Many more calls than this can fill the launch queue.
_PROFILER_TRIES = 3
_SHORTEST_SECONDS = 1e-9


class _GpuTimer:
    """A GPU timer overwrites the `flush` buffer before each sample, which empties the L2 cache."""

    def __init__(self, flush: Tensor | None) -> None:
        self._flush = flush
        self.cache_state = "warm" if flush is None else "cold"
        # A second call in the same sample would find the cache warm.
        self.most_loops = _MOST_WARM_LOOPS if flush is None else 1

    def _flush_cache(self) -> None:
        if self._flush is not None:
            self._flush.zero_()


class DeviceEvents(_GpuTimer):
    """This timer measures between two events on the current stream.

    A spinning kernel holds the stream while the host queues the events and the calls, so that the time to launch
    them is not counted. If no hold is long enough, the timer counts the launches too, and changes its name.
    """

    def __init__(self, flush: Tensor | None, *, counts_launches: bool = False) -> None:
        super().__init__(flush)
        self.name = timers.EVENTS_WITH_LAUNCH if counts_launches else timers.EVENTS
        self._hold_cycles = 0 if counts_launches else _FIRST_HOLD_CYCLES
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(3)]

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        (seconds,), timed = self.time_steps([lambda: _call_repeatedly(call, loops)])
        return timed._replace(seconds=seconds)

    def time_steps(self, steps: Sequence[Callable[[], Any]]) -> tuple[list[float], Timed]:
        """Runs one or two steps in a row. Returns the time of each, and the outcome of them all."""
        events = self._events[: len(steps) + 1]
        tries_left, was_repeated = _TRIES_WITH_THE_LONGEST_HOLD, False
        while True:
            self._flush_cache()
            if self._hold_cycles:
                gpu_sleep(self._hold_cycles)
            else:
                torch.cuda.synchronize()  # The flush would otherwise hide the first launches.
            events[0].record()
            started = perf_counter()
            for step, step_ended in zip(steps, events[1:], strict=True):
                result = step()
                launch_seconds = perf_counter() - started if self._hold_cycles else None
                step_ended.record()
            was_queued_in_time = not events[0].query()
            torch.cuda.synchronize()
            if was_queued_in_time or not self._hold_cycles:
                seconds = [before.elapsed_time(after) / 1e3 for before, after in pairwise(events)]
                return seconds, Timed(sum(seconds), result, launch_seconds, was_repeated)
            del result
            was_repeated = True
            if self._hold_cycles < _LONGEST_HOLD_CYCLES:
                self._hold_cycles *= 4
            elif not (tries_left := tries_left - 1):
                self._hold_cycles, self.name = 0, timers.EVENTS_WITH_LAUNCH


class BlockingHostClock(_GpuTimer):
    """This timer reads the host's clock, and waits for every stream. It counts launching and waiting."""

    name = timers.HOST_CLOCK_WITH_LAUNCH

    def __init__(self, flush: Tensor | None, synchronize: Callable[[], None]) -> None:
        super().__init__(flush)
        self._synchronize = synchronize

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        self._flush_cache()
        self._synchronize()
        started = perf_counter()
        result = _call_repeatedly(call, loops)
        self._synchronize()
        return Timed(perf_counter() - started, result)


class GraphReplay(_GpuTimer):
    """This timer captures the first call that it is given in a graph, and replays that graph for every sample.

    So it serves one kernel, whose inputs must stay at their addresses. A server's graph holds hundreds of kernels,
    and pays only once for its launch. To leave that cost out, the graph starts with an empty kernel, and the time
    of a second graph with only that kernel is subtracted. One replay holds one call, so every output is checked.
    """

    name = timers.GRAPH

    def __init__(self, flush: Tensor | None) -> None:
        super().__init__(flush)
        self.most_loops = 1
        self._events = DeviceEvents(flush)
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._result: Any = None

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        is_first_sample = not self._graphs
        if is_first_sample:
            empty_graph, _ = _capture(lambda: None)
            graph, self._result = _capture(call)
            self._graphs = [empty_graph, graph]
        (empty_seconds, seconds), timed = self._events.time_steps([graph.replay for graph in self._graphs])
        if self._events.name != timers.EVENTS:
            raise CannotBeTimed("its graph cannot be launched ahead of the GPU; use --timer profiler")
        seconds = max(seconds - empty_seconds, _SHORTEST_SECONDS)
        return Timed(seconds, self._result, was_repeated=is_first_sample or timed.was_repeated)


def _capture(call: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
    """Returns the graph, and the call's result, which each replay writes again."""
    stream, graph = _capture_stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()  # Libraries allocate a workspace for each stream at first use, which a capture may forbid.
    torch.cuda.synchronize()
    try:
        with torch.cuda.graph(graph, stream=stream):
            gpu_sleep(1)
            result = call()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        # Ending a broken capture raises a second error, which hides the cause.
        cause = str(error.__context__ or error).partition("\n")[0]
        raise CaptureFailed(cannot_capture(cause)) from None
    return graph, result


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class KernelTimes(_GpuTimer):
    """This timer adds up the times that the profiler reports for the call's kernels and copies, on all streams."""

    name = timers.PROFILER

    def __init__(self, flush: Tensor | None) -> None:
        super().__init__(flush)
        self.most_loops = 1

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        for attempt in range(_PROFILER_TRIES):
            self._flush_cache()
            profile, result = profile_call(call)
            if profile is None:
                continue
            if profile.computes_on_host or not profile.kernels:
                raise CannotBeTimed(
                    "the call computes on the host or launches no kernel, so the sum of its kernels' times "
                    "says nothing of its cost; use --timer events"
                )
            return Timed(profile.kernel_seconds, result, was_repeated=attempt > 0)
        raise FarmError(
            "the GPU's profiler recorded nothing; end any other profiler that is attached, or use --timer events"
        )


def _call_repeatedly(call: Callable[[], Any], loops: int) -> Any:
    """Makes the call `loops` times, and returns the last result."""
    for _ in range(loops - 1):
        call()
    return call()
