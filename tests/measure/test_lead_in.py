"""A sample of a memory-bound case finds the caches as a tight loop leaves them, and no cheat gains from that."""

import itertools

import pytest
import torch

from farm.core.checks import Mismatch
from farm.kernels.devices.cpu.device import ColdHostClock, HostClock
from farm.kernels.timer import Timed
from farm.measure import lead_in, sampler
from farm.measure.lead_in import LeadIn
from farm.measure.outputs import Outputs
from farm.measure.sampler import Sampler
from tests.checks import checked_call, only_case

CASE = only_case("gemm -m 1024 -n 1 -k 1024")  # Its tensors take 4 MiB.


@pytest.fixture(autouse=True)
def known_cache(monkeypatch):
    monkeypatch.setattr(lead_in, "last_cache_bytes", lambda: 32 << 20)


class CoolingMachine(HostClock):
    """This timer stands for a machine on which the first four calls after a check take twice as long."""

    def __init__(self, monkeypatch):
        self._calls_since_check, checksum = 0, Outputs.checksum

        def cool(outputs):
            self._calls_since_check = 0
            return checksum(outputs)

        monkeypatch.setattr(Outputs, "checksum", cool)

    def multiply(self, a, b):
        self._calls_since_check += 1
        return a @ b

    def time(self, call, loops):
        seconds = 0.0
        for _ in range(loops):
            result = call()
            seconds += 250e-6 if self._calls_since_check > 4 else 500e-6
        return Timed(seconds, result)


def test_the_checks_do_not_move_a_memory_bound_median(monkeypatch):
    # On a busy machine, the real clock could end the calibration before its first call.
    monkeypatch.setattr(sampler, "perf_counter", itertools.count(0.0, 50e-6).__next__)
    machine = CoolingMachine(monkeypatch)
    samples_of = Sampler(checked_call(CASE, machine.multiply, timer=machine))
    samples = [samples_of.sample() for _ in range(5)]
    assert [sample.us for sample in samples] == pytest.approx([250] * 5)
    assert samples_of.audit_samples(samples)


def test_the_time_of_lead_ins_is_made_up_with_checks(monkeypatch):
    monkeypatch.setattr(sampler, "perf_counter", itertools.count(0.0, 1e-3).__next__)
    machine = CoolingMachine(monkeypatch)
    samples_of = Sampler(checked := checked_call(CASE, machine.multiply, timer=machine))
    samples = [samples_of.sample() for _ in range(5)]
    assert checked.checked_calls < 60
    monkeypatch.setattr(sampler, "perf_counter", lambda: 0.0)
    samples_of.audit_samples(samples)
    assert checked.checked_calls == 60


@pytest.mark.parametrize("writes_in_lead_in", [True, False])
@pytest.mark.parametrize("rows", [4, 1024])
def test_a_timed_call_cannot_return_an_earlier_output(rows, writes_in_lead_in):
    case, writes = only_case(f"gemm -m {rows} -n 1 -k 1024"), itertools.repeat(True)
    out = torch.empty(rows, 1)
    checked = checked_call(case, lambda a, b: torch.mm(a, b, out=out) if next(writes) else out)
    checked.time(checked.draws.main, lead_in=3)
    writes = iter([writes_in_lead_in] * 3 + [False])
    with pytest.raises(Mismatch):
        checked.time(checked.draws.main, lead_in=3)


@pytest.mark.parametrize(
    ("line", "call_seconds", "timer"),
    [
        ("gemm -m 256 -n 256 -k 256", 1e-5, HostClock()),
        ("gemm -m 8192 -n 1 -k 8192", 1e-5, HostClock()),
        ("gemm -m 1024 -n 1024 -k 1024", 2e-2, HostClock()),
        ("gemm -m 1024 -n 1 -k 1024", 1e-5, ColdHostClock(lambda: None, "cold")),
    ],
    ids=["fits a core's cache", "fits no cache", "computes for long", "is meant to be cold"],
)
def test_a_case_that_gains_nothing_has_no_lead_in(line, call_seconds, timer):
    assert LeadIn(only_case(line)).calls(call_seconds, timer) == 0


def test_a_long_call_gets_no_lead_in_that_would_be_a_single_call():
    large = LeadIn(only_case("gemm -m 4096 -n 1 -k 2048"))  # Its tensors take 32 MiB.
    assert [large.calls(seconds, HostClock()) for seconds in (0.003, 0.006, 0.01)] == [4, 2, 0]
