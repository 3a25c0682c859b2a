"""Holds an op's reference against plain numpy loops."""

import numpy as np
import torch

from farm.worker.inputs import Inputs
from farm.worker.numerics import as_tuple
from registry import parse_command
from registry.catalog import op_named
from tests.checks import check


def drawn(case, seed=0):
    """A case's inputs as numpy arrays, floats widened to float64."""
    return [tensor.numpy() for tensor in Inputs(case, torch.device("cpu"), seed).exact()]


def assert_reference_gives(case, inputs, *expected, tolerance=1e-9):
    """Also that the case's own command and the built-in implementation agree with it."""
    outputs = as_tuple(op_named(case.op).reference(case, *map(torch.from_numpy, inputs)))
    for spec, output, wanted in zip(case.outputs(), outputs, expected, strict=True):
        assert output.shape == wanted.shape == spec.shape, case.command()
        np.testing.assert_allclose(output, wanted, rtol=tolerance, atol=tolerance, err_msg=case.command())
    assert parse_command(case.command()) == (case,)
    assert check(case).severity <= 1


def numerical_gradient(function, x, dy, step=1e-6):
    """The gradient of `sum(function(x) * dy)`, by central differences."""
    gradient = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        gradient[index] = ((function(x + nudge) - function(x - nudge)) * dy).sum() / (2 * step)
    return gradient


def keys(*lines):
    """The distinct lists of keys that the lines give."""
    return {tuple(case.key for case in parse_command(line)) for line in lines}
