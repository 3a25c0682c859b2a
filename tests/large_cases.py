"""Cases that are too large for a small room, and the ways in which the tests check them."""

import torch

from farm.kernels.devices.cpu.device import HostClock
from farm.kernels.kernel import Kernel, as_tuple
from farm.measure.checked_call import CheckedCall
from farm.measure.draws import Draws
from registry import problem
from tests.checks import only_case


def problem_case(reference, inputs):
    problem(inputs=inputs, name="large")(reference)
    return only_case("large")


def checked_within(room, case, function, device="cpu", allow_time=None):
    """Checks a call on each of two sets of values, as a slot with that much memory would."""
    draws = Draws(case, torch.device(device), 0, room=room, allow_time=allow_time)
    checked = CheckedCall(Kernel(function), draws, HostClock())
    checked.make_first_call()
    checked.time(draws.main)
    checked.time(draws.second)
    return checked


def wrong_at_the_end(function):
    """Returns a kernel whose first output is wrong in its very last element only."""

    def kernel(*inputs):
        outputs = as_tuple(function(*inputs))
        outputs[0][(-1,) * outputs[0].dim()] += 9
        return outputs

    return kernel
