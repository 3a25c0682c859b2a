"""Checks a large linear case cheaply, through weighted means of its slices.

A convolution or a matrix product is linear in an input. So a weighted mean of the output's slices equals the op applied
to that mean of the input's slices, and the reference runs on that one slice. The weights all differ and are at least 1
in size, so every element is covered, and the error of one wrong element comes through whole.

Integer cases, fused activations, a backward pass with a bias gradient and grouped weight gradients are not projected.
"""

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from farm.measure.numerics import check_forms
from farm.measure.tolerance import tolerance
from registry import Signature
from registry.catalog import op_named
from registry.slices import Slices

# Below this the full reference takes a few milliseconds.
LEAST_FLOPS = 100_000_000

_FEWEST_MIXED = 4
# The rounding errors of all the mixed slices together must stay under the limit for one element. A 16-bit
# dtype comes near that limit, so it mixes fewer slices.
_MOST_MIXED, _MOST_MIXED_IF_COARSE = 16, 6
_COARSE_LIMIT = 1e-3
_LARGEST_WEIGHT = 1.25
# Mixing can partly cancel an error that all slices share. One rounding uses a sixth of the limit.
_RMS_SHARE = 1 / 3


def slices_to_project(signature: Signature) -> Slices | None:
    """Returns how to slice the case for a `Projection`, or None if the case needs the full reference."""
    hook = op_named(signature.op).slices
    if hook is None or signature.flops() < LEAST_FLOPS or (slices := hook(signature)) is None:
        return None
    (output,) = signature.outputs()
    inexact = tolerance(signature, output).rms > 0
    return slices if inexact and output.shape[slices.output_axis] >= _FEWEST_MIXED else None


class Projection:
    """A Projection compares a weighted mean of an output's slices with the reference of the same mean.

    It can only accept an output. If it does not, the full reference must judge the output.
    """

    def __init__(
        self, inputs: Inputs, slices: Slices, seed: int, options: CheckOptions = DEFAULT_OPTIONS
    ) -> None:
        (self._spec,) = inputs.signature.outputs()
        self._axis = slices.output_axis
        self._limits = tolerance(inputs.signature, self._spec, options)
        most = _MOST_MIXED if self._limits.rms < _COARSE_LIMIT else _MOST_MIXED_IF_COARSE
        extent = self._spec.shape[self._axis]
        self._weights = _weights(min(extent, most), seed)
        operands = [
            self._mix(tensor, slices.input_axes[spec.name]) if spec.name in slices.input_axes else tensor
            for spec, tensor in zip(inputs.specs, inputs.tensors, strict=True)
        ]
        smaller = slices.resized(math.ceil(extent / len(self._weights)))
        (self._expected,) = as_tuple(op_named(smaller.op).reference(smaller, *operands))

    def accept(self, outputs: Sequence[Any]) -> Figures | None:
        """Returns estimates of the output's errors, or None if they are not well within the limits."""
        check_forms([self._spec], outputs, self._expected.device)
        errors = self._mix(outputs[0].detach(), self._axis).sub_(self._expected)
        size = float(torch.linalg.vector_norm(self._expected))
        if not size:
            return None
        # Independent slices add in quadrature. The error of one wrong element is not reduced, since every
        # weight is at least 1 in size.
        typical = size / math.sqrt(errors.numel()) / math.hypot(*self._weights)
        rms = float(torch.linalg.vector_norm(errors)) / size
        worst = float(errors.abs_().max()) / typical
        is_clear = rms <= _RMS_SHARE * self._limits.rms and worst <= self._limits.worst
        return Figures(rms, worst, self._limits) if is_clear else None

    def _mix(self, tensor: Tensor, axis: int) -> Tensor:
        """Returns the weighted mean of equal parts along the axis.

        The parts overlap a little if their length does not divide the axis.
        """
        extent = tensor.shape[axis]
        length = math.ceil(extent / len(self._weights))
        total = torch.zeros_like(tensor.narrow(axis, 0, length), dtype=torch.float64)
        for index, weight in enumerate(self._weights):
            part = tensor.narrow(axis, index * (extent - length) // (len(self._weights) - 1), length)
            total.add_(part, alpha=weight / sum(self._weights))
        return total


def _weights(count: int, seed: int) -> list[float]:
    """Returns weights that no simple pattern of errors can cancel.

    They are all different and at least 1 in size, and their sum is far from 0.
    """
    step = (_LARGEST_WEIGHT - 1) / (count - 1)
    weights = [(1 + index * step) * (-1 if index % 2 and index > 1 else 1) for index in range(count)]
    return random.Random(seed).sample(weights, count)
