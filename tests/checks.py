"""Checks a case in this process, as a worker would."""

import torch

from farm.core.checks import DEFAULT_OPTIONS
from farm.kernels.devices.cpu.device import HostClock
from farm.kernels.kernel import Kernel
from farm.measure.checked_call import CheckedCall
from farm.measure.draws import Draw, Draws
from registry import Target, parse_command
from registry.implementations import select

CPU = Target("cpu", "test")


def only_case(line):
    (signature,) = parse_command(line)
    return signature


def built_in(signature):
    return select(signature, CPU)[1]


def check(signature, function=None, seed=0, options=DEFAULT_OPTIONS):
    """The numerics figures of a function, by default the op's own. Raises Mismatch if it is wrong."""
    return checked_call(signature, function, seed, options).acceptance.figures


def checked_call(
    signature, function=None, seed=0, options=DEFAULT_OPTIONS, *, kernel=None, device="cpu", timer=None
):
    """Has made a first call, and a checked one on each of two sets of values, which is the least that a run makes."""
    draws = Draws(signature, torch.device(device), seed, options)
    checked = CheckedCall(kernel or Kernel(function or built_in(signature)), draws, timer or HostClock())
    checked.make_first_call()
    checked.time(draws.main)
    checked.time(Draw(seed ^ 1))
    checked.check_inputs()
    return checked
