"""Compares outputs with the float64 reference."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch, Tolerance
from farm.kernels.input_values import Inputs, torch_dtype
from farm.kernels.kernel import as_tuple
from farm.measure.comparison import Comparison, sum_of_squares
from farm.measure.placement import HOST, WHOLE, Placement
from farm.measure.reference_parts import ReferencePart, even_ranges
from farm.measure.tolerance import tolerance
from registry import TensorSpec
from registry.catalog import op_named

_MAY_BE_TF32 = (
    "; the error is of TF32's size, which Triton's tl.dot uses by default, and --tf32 all allows it"
)


class Reference:
    """A Reference is the right answer for the values that `inputs` holds now.

    If the answer is computed whole, it is kept. If it is computed in slices, each pass over the outputs
    computes the slices again, one at a time.
    """

    _part_type = ReferencePart

    def __init__(
        self, inputs: Inputs, options: CheckOptions = DEFAULT_OPTIONS, placement: Placement = WHOLE
    ) -> None:
        self._inputs, self._options, self._placement = inputs, options, placement
        self._signature, self._specs = inputs.signature, inputs.signature.outputs()
        self._op = op_named(inputs.signature.op)
        self._whole = self._part_type(inputs, HOST if placement.is_on_host else inputs.device)
        squares = [0.0] * len(self._specs)
        for part in self._parts():
            self._inspect(part)
            for index, spec in enumerate(self._specs):
                if not self._is_exact(spec):
                    squares[index] += sum_of_squares(part.expected[index], torch_dtype(spec.dtype))
        self._typical_sizes = [
            None if self._is_exact(spec) else math.sqrt(total / max(spec.elements, 1))
            for spec, total in zip(self._specs, squares, strict=True)
        ]

    def judge(self, outputs: Sequence[Any]) -> Figures:
        """Returns the figures of the output nearest to its limits. Raises `Mismatch` if any output is wrong."""
        check_forms(self._specs, outputs, self._output_device())
        compare = functools.partial(self._compare, lambda part: part.cut(outputs), settles_ties=True)
        lenient: list[Comparison] = []
        found = []
        for index, comparison in enumerate(compare()):
            limits = self._limits(index, self._options)
            if comparison.figures(limits).severity > 1:
                lenient = lenient or compare(with_sensitivity=True)
                comparison = lenient[index]
            found.append(self._accept(index, comparison, comparison.figures(limits)))
        return max(found, key=lambda figures: figures.severity)

    def _parts(self) -> Iterable[ReferencePart]:
        if not (slicing := self._placement.slicing):
            return [self._whole]
        ranges = even_ranges(slicing.extent, self._placement.slice_length)
        return (self._part_type(self._inputs, self._inputs.device, slicing, rows) for rows in ranges)

    def _output_device(self) -> torch.device:
        if self._placement.slicing or self._placement.is_on_host:
            return self._inputs.tensors[0].device
        return self._whole.expected[0].device

    def _inspect(self, part: ReferencePart) -> None:
        """A subclass may look at each part of the answer when it is first computed."""

    def _is_exact(self, spec: TensorSpec) -> bool:
        return not torch_dtype(spec.dtype).is_floating_point

    def _limits(self, index: int, options: CheckOptions) -> Tolerance:
        return tolerance(self._signature, self._specs[index], options)

    def _new_comparison(self, index: int) -> Comparison:
        return Comparison(self._specs[index], self._typical_sizes[index])

    def _compare(
        self,
        outputs_of: Callable[[ReferencePart], Sequence[Tensor]],
        *,
        settles_ties: bool = False,
        with_sensitivity: bool = False,
    ) -> list[Comparison]:
        """Makes one pass over all parts, and returns a comparison for each output."""
        comparisons = [self._new_comparison(index) for index in range(len(self._specs))]

        # This is a function so that each slice is freed before the next one is computed.
        def add(part: ReferencePart) -> None:
            slopes = part.sensitivity if with_sensitivity else [None] * len(comparisons)
            outputs = outputs_of(part)
            expected = self._settle_ties(part, outputs) if settles_ties else part.expected
            for comparison, output, right, slope in zip(comparisons, outputs, expected, slopes, strict=True):
                comparison.add(output, right, functools.partial(part.position, output.shape), slope)

        for part in self._parts():
            add(part)
        return comparisons

    def _settle_ties(self, part: ReferencePart, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Returns the expected outputs, with the kernel's choice wherever several are equally right."""
        if not self._op.settle_ties:
            return part.expected
        return as_tuple(self._op.settle_ties(part.signature, part.exact_inputs(), outputs, part.expected))

    def _accept(self, index: int, comparison: Comparison, figures: Figures) -> Figures:
        """Returns the figures if they are within the limits, and raises `Mismatch` if they are not."""
        if figures.severity <= 1:
            return figures
        spec, limits = self._specs[index], figures.limits
        message = (
            f"{spec.name} is wrong: RMS error {figures.rms_error:.2e} (limit {limits.rms:.2e}), "
            f"worst {figures.max_error:.2e} (limit {limits.worst:.2e}) {comparison.worst}"
        )
        if self._options.could_allow_tf32 and comparison.passes(
            self._limits(index, replace(self._options, tf32=True))
        ):
            message += _MAY_BE_TF32
        raise Mismatch(message, figures)


def check_forms(specs: Sequence[TensorSpec], outputs: Sequence[Any], device: torch.device) -> None:
    """Raises `Mismatch` unless the outputs have the right number, shapes, dtypes, device and layouts."""
    if len(outputs) != len(specs):
        names = ", ".join(spec.name for spec in specs)
        raise Mismatch(f"returned {len(outputs)} outputs, expected {len(specs)} ({names})")
    for spec, output in zip(specs, outputs, strict=True):
        _check_form(spec, output, device)


def _check_form(spec: TensorSpec, output: Any, device: torch.device) -> None:
    if not isinstance(output, Tensor):
        raise Mismatch(f"{spec.name} is a {type(output).__name__}, expected a tensor")
    if output.shape != spec.shape:
        raise Mismatch(f"{spec.name} has shape {list(output.shape)}, expected {list(spec.shape)}")
    if output.dtype != torch_dtype(spec.dtype):
        raise Mismatch(
            f"{spec.name} has dtype {str(output.dtype).removeprefix('torch.')}, expected {spec.dtype}"
        )
    if output.device != device:
        raise Mismatch(f"{spec.name} is on device {output.device}, expected {device}")
    if not spec.any_layout and not spec.has_strides(output.stride()):
        raise Mismatch(
            f"{spec.name} has the wrong layout: strides {output.stride()}, expected {spec.strides}"
        )
