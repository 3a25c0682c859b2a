"""Helpers for testing an op's reference against a plain loop, which shares none of its code."""

import numpy as np
import torch

from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from registry import parse_command
from registry.catalog import op_named
from tests.checks import check


def assert_reference_agrees(case, loop):
    """`loop` takes the inputs by name, as numpy arrays, and returns a list of the outputs."""
    inputs = Inputs(case, torch.device("cpu"), seed=1)
    expected = loop(**{spec.name: x.numpy() for spec, x in zip(case.inputs(), inputs.exact(), strict=True)})
    actual = as_tuple(op_named(case.op).reference(case, *inputs.exact()))
    for spec, got, wanted in zip(case.outputs(), actual, expected, strict=True):
        assert spec.shape == got.shape == wanted.shape, spec.name
        np.testing.assert_allclose(got.numpy(), wanted, rtol=0, atol=1e-6 * np.abs(wanted).max())


def mean_and_variance(values):
    values = list(values.flat)
    mean = sum(values) / len(values)
    return mean, sum((value - mean) ** 2 for value in values) / len(values)


def gradient(function, x, dy):
    """Of `sum(function(x) * dy)` by central differences, so that no backward formula is trusted."""
    step = 1e-6 * np.abs(x).max()
    result = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        result[index] = ((function(x + nudge) - function(x - nudge)) * dy).sum() / (2 * step)
    return result


def layer_norm(x, axis, eps, weight=1.0, bias=0.0):
    y = np.zeros(x.shape)
    means, rstds = np.zeros((2, *x.shape[:axis], *[1] * (x.ndim - axis)))
    for row in np.ndindex(x.shape[:axis]):
        mean, variance = mean_and_variance(x[row])
        means[row], rstds[row] = mean, 1 / np.sqrt(variance + eps)
        y[row] = (x[row] - mean) / np.sqrt(variance + eps) * weight + bias
    return [y, means, rstds]


def random_shape(rng, rank):
    shape = [rng.randint(2, 3) for _ in range(rank - 1)] + [rng.randint(3, 5)]
    return shape, "x".join(map(str, shape))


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


def keys(*lines):
    """The distinct lists of keys that the lines give."""
    return {tuple(case.key for case in parse_command(line)) for line in lines}
