"""Checks a case in this process, as a worker would."""

import torch

from farm.core.checks import DEFAULT_OPTIONS
from farm.kernels.kernel import Kernel
from farm.measure.checking import CheckedCall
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
    return checked_call(signature, function, seed, options).figures


def checked_call(signature, function=None, seed=0, options=DEFAULT_OPTIONS):
    checked = CheckedCall(
        signature, Kernel(function or built_in(signature)), torch.device("cpu"), seed, options
    )
    checked.call()
    checked.confirm(checked.call())
    return checked
