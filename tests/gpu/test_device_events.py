"""The GPU timer's logic, against a model of a stream, so that it is tested where there is no GPU."""

from types import SimpleNamespace

import pytest
import torch

from farm.kernels.devices.gpu.timers import DeviceEvents, GraphReplay

CYCLES_PER_SECOND, KERNEL, FLUSH = 2e9, 20e-6, 90e-6


class Stream:
    """Work starts once it is queued and what came before it has ended."""

    def __init__(self):
        self.now = self.busy_until = 0.0
        self.flushes = 0

    def queue(self, seconds):
        self.busy_until = max(self.now, self.busy_until) + seconds

    def synchronize(self):
        self.now = max(self.now, self.busy_until)

    def flush(self):
        self.flushes += 1
        self.queue(FLUSH)

    def event(self, enable_timing):
        def record():
            self.queue(0.0)
            event.at = self.busy_until

        event = SimpleNamespace(
            record=record,
            query=lambda: event.at <= self.now,
            elapsed_time=lambda later: 1e3 * (later.at - event.at),
        )
        return event

    def launch(self, host_seconds):
        self.now += host_seconds
        self.queue(KERNEL)


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    monkeypatch.setattr(torch.cuda, "Event", stream.event)
    monkeypatch.setattr(torch.cuda, "synchronize", stream.synchronize)
    monkeypatch.setattr(
        "farm.kernels.devices.gpu.timers.gpu_sleep", lambda cycles: stream.queue(cycles / CYCLES_PER_SECOND)
    )
    return stream


@pytest.mark.parametrize("host_seconds", [5e-6, 400e-6, 5e-3, 20e-3])
def test_neither_the_launch_nor_the_flush_is_counted(stream, host_seconds):
    timer = DeviceEvents(SimpleNamespace(zero_=stream.flush))
    assert timer.time(lambda: stream.launch(host_seconds), 1)[0] == pytest.approx(KERNEL)
    assert stream.flushes and (timer.name, timer.cache_state, timer.most_loops) == (
        "device_events",
        "cold",
        1,
    )


def test_a_warm_sample_holds_all_its_loops(stream):
    assert DeviceEvents(None).time(lambda: stream.launch(50e-6), 32)[0] == pytest.approx(32 * KERNEL)


def test_a_call_that_waits_for_the_device_is_timed_with_its_launch_and_says_so(stream):
    timer = DeviceEvents(None)
    seconds = timer.time(lambda: (stream.launch(30e-6), stream.synchronize()), 1).seconds
    assert seconds == pytest.approx(KERNEL + 30e-6) and timer.name == "device_events_with_launch"


def test_one_stall_of_the_host_does_not_change_the_timer(stream):
    timer, stalls = DeviceEvents(None), iter([0.1] * 6)
    assert timer.time(lambda: stream.launch(next(stalls, 5e-6)), 1).seconds == pytest.approx(KERNEL)
    assert timer.name == "device_events"


def test_the_cost_of_launching_a_graph_is_not_counted(stream, monkeypatch):
    def capture(call):
        kernels = 1 if call() else 0
        return SimpleNamespace(replay=lambda: stream.queue(5e-6 + kernels * KERNEL)), None

    monkeypatch.setattr("farm.kernels.devices.gpu.timers._capture", capture)
    timer = GraphReplay(SimpleNamespace(zero_=stream.flush))
    assert timer.time(lambda: True, 1).seconds == pytest.approx(KERNEL) and stream.flushes == 1
