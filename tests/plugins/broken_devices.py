"""Breaks farm or a device on purpose, in the ways that BROKEN lists, so that the self-test has something to find."""

import os
import time

import torch

from farm.kernels.devices.cpu.device import HostClock
from farm.measure import tolerance
from registry import Unsupported, implementation
from tests import rehearsal


def misread_host_clock(misread):
    read = HostClock.time

    def time_wrongly(self, call, loops):
        timed = read(self, call, loops)
        return timed._replace(seconds=misread(timed.seconds / loops) * loops)

    HostClock.time = time_wrongly


def freeze_host_clock():
    """Every call reads as one product does, so only the comparison of two amounts of work can tell."""
    multiply, shortest = torch.mm, {}

    def timed_product(a, b):
        started = time.perf_counter()
        product = multiply(a, b)
        shortest[len(a)] = min(time.perf_counter() - started, shortest.pop(len(a), 1.0))
        return product

    torch.mm = timed_product
    misread_host_clock(lambda seconds: next(reversed(shortest.values()), seconds))


def scale_limits(factor):
    make = tolerance.Tolerance
    tolerance.Tolerance = lambda rms, worst: make(factor * rms, factor * worst)


def decline_float64():
    @implementation("gemm", name="torch", level=10, override=True)
    def build(signature, target):
        if signature.dtype in ("float64", "int8"):
            raise Unsupported("declined on purpose")
        return torch.mm


def slow_down_second_gpu():
    from tests.rehearsal import blas

    if rehearsal.visible_gpus() == [1]:
        blas.UNTUNED_SECONDS *= 2


def stretch_first_gpus_profile():
    from tests.rehearsal import streams

    if rehearsal.visible_gpus() == [0]:
        note = streams._note
        streams._note = lambda name, duration_ns: note(name, 10 * duration_ns)


def keep_only_the_profilers_check():
    """This breaks nothing, and makes a test shorter."""
    from farm.commands import self_test as running

    list_checks, name = running.list_checks, "timer profiler"
    running.list_checks = lambda *args, **kwargs: {name: list_checks(*args, **kwargs)[name]}


BREAKAGES = {
    "constant timer": freeze_host_clock,
    "timer times 10": lambda: misread_host_clock(lambda seconds: 10 * seconds),
    "loose limits": lambda: scale_limits(4),
    "tight limits": lambda: scale_limits(0.01),
    "unsupported dtype": decline_float64,
    "slow second GPU": slow_down_second_gpu,
    "first GPU's profile times 10": stretch_first_gpus_profile,
    "one check": keep_only_the_profilers_check,
}

# The coordinator loads this file too, and may be the test's own process. Only a registration is undone there.
for name in os.environ["BROKEN"].split(","):
    if name == "unsupported dtype" or os.environ["TEST_PROCESS"] != str(os.getpid()):
        BREAKAGES[name]()
