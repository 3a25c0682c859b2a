"""Compares outputs with the float64 reference."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch, Tolerance
from farm.kernels.input_values import Inputs, torch_dtype
from farm.kernels.kernel import as_tuple
from farm.measure.tolerance import tolerance
from registry import TensorSpec
from registry.catalog import op_named

# Small enough that the temporaries of a comparison stay in a CPU's cache.
_CHUNK_ELEMENTS = {"cpu": 1 << 16, "cuda": 1 << 24}
_PERTURBATION = 2.0**-30
_SENSITIVITY_DRAWS = 6


class Reference:
    """The right answer for the values that `inputs` holds now."""

    def __init__(self, inputs: Inputs, options: CheckOptions = DEFAULT_OPTIONS) -> None:
        self._inputs = inputs
        self._signature = inputs.signature
        self._op = op_named(inputs.signature.op)
        self._options = options
        self._expected = self._evaluate(inputs.exact())

    def judge(self, outputs: Sequence[Any]) -> Figures:
        """The figures of the output nearest to its limits. Raises `Mismatch` if any output is wrong."""
        specs = self._signature.outputs()
        check_forms(specs, outputs, self._expected[0].device)
        expected = self._expected
        if self._op.settle_ties:
            expected = as_tuple(
                self._op.settle_ties(self._signature, self._inputs.exact(), outputs, expected)
            )
        figures = [self._compare(i, spec, outputs[i].detach(), expected[i]) for i, spec in enumerate(specs)]
        return max(figures, key=lambda each: each.severity)

    def _evaluate(self, exact_inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return as_tuple(self._op.reference(self._signature, *exact_inputs))

    def _compare(self, index: int, spec: TensorSpec, output: Tensor, expected: Tensor) -> Figures:
        limits = tolerance(self._signature, spec, self._options)
        if not output.is_floating_point():
            return compare_exactly(spec, output, expected)
        return self._compare_within(limits, index, spec, output, expected)

    def _compare_within(
        self, limits: Tolerance, index: int, spec: TensorSpec, output: Tensor, expected: Tensor
    ) -> Figures:
        output, expected = without_special_values(spec, output.reshape(-1), expected.reshape(-1))
        figures, worst = relative_errors(output, expected, None, limits)
        if figures.severity > 1:
            figures, worst = relative_errors(output, expected, self._sensitivity[index], limits)
        if figures.severity > 1:
            raise Mismatch(
                f"{spec.name} is wrong: RMS error {figures.rms_error:.2e} (limit {limits.rms:.2e}), "
                f"worst {figures.max_error:.2e} (limit {limits.worst:.2e}) "
                f"{_describe(spec, worst, output, expected)}",
                figures,
            )
        return figures

    def _perturbed(self, size: float, generator: torch.Generator) -> tuple[Tensor, ...]:
        """The answer for inputs that each differ by about this fraction."""
        moved = self._inputs.exact()
        for tensor in moved:
            if tensor.dtype == torch.float64:
                tensor *= torch.empty_like(tensor).normal_(generator=generator).mul_(size).add_(1.0)
        return self._evaluate(moved)

    @cached_property
    def _sensitivity(self) -> list[Tensor]:
        """How far each output element moves per relative change of the inputs, halved.

        Where terms cancel, as in a sum that happens to be near zero, a right answer has a large relative
        error, and this is the honest scale. Halving keeps it below the typical size everywhere else.
        It costs several references, so only a suspect output pays for it.
        """
        generator = torch.Generator(self._expected[0].device).manual_seed(0)
        squares = [torch.zeros_like(each, dtype=torch.float64) for each in self._expected]
        for _ in range(_SENSITIVITY_DRAWS):
            moved = self._perturbed(_PERTURBATION, generator)
            for total, before, after in zip(squares, self._expected, moved, strict=True):
                total += (after.double() - before.double()).nan_to_num_(0.0, 0.0, 0.0).square_()
        return [(total / _SENSITIVITY_DRAWS).sqrt_().reshape(-1) / (2 * _PERTURBATION) for total in squares]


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


def compare_exactly(spec: TensorSpec, output: Tensor, expected: Tensor) -> Figures:
    output, expected = output.reshape(-1), expected.reshape(-1)
    wrong = output != expected
    if count := int(wrong.sum()):
        where = _describe(spec, int(wrong.byte().argmax()), output, expected)
        raise Mismatch(f"{spec.name} is wrong in {count} of {spec.elements} elements, first {where}")
    return Figures(0.0, 0.0, Tolerance(0.0, 0.0))


def without_special_values(spec: TensorSpec, output: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors with NaN and infinity set to zero, once it is clear that they agree on those."""
    if output.element_size() > 1 and all(map(math.isfinite, (*output.aminmax(), *expected.aminmax()))):
        return output, expected
    wide, rounded = output.double(), expected.to(output.dtype).double()
    agreed = (wide.isnan() & expected.isnan()) | (wide.isinf() & (wide == rounded))
    wrong = ~(agreed | (wide.isfinite() & expected.isfinite()))
    if count := int(wrong.sum()):
        where = _describe(spec, int(wrong.byte().argmax()), wide, expected)
        raise Mismatch(f"{spec.name} disagrees on NaN or infinity in {count} elements, first {where}")
    return wide.masked_fill(agreed, 0.0).to(output.dtype), expected.masked_fill(agreed, 0.0)


def relative_errors(
    output: Tensor, expected: Tensor, sensitivity: Tensor | None, limits: Tolerance
) -> tuple[Figures, int]:
    """The figures, and the flat index of the worst element."""
    typical = float(torch.linalg.vector_norm(expected)) / math.sqrt(len(expected))
    floor = max(typical, torch.finfo(output.dtype).smallest_normal)  # below it, precision runs out
    step = _CHUNK_ELEMENTS[output.device.type]
    squares, largest, worst = 0.0, 0.0, 0
    for start in range(0, len(expected), step):
        part = slice(start, start + step)
        scale = expected[part].abs().clamp_(min=floor)
        if sensitivity is not None:
            scale = torch.maximum(scale, sensitivity[part])
        errors = (output[part].double() - expected[part]).abs_().div_(scale)
        squares += float(errors.dot(errors))
        if (peak := float(errors.max())) > largest:
            largest, worst = peak, start + int(errors.argmax())
    return Figures(math.sqrt(squares / len(expected)), largest, limits), worst


def _describe(spec: TensorSpec, flat_index: int, output: Tensor, expected: Tensor) -> str:
    index = [flat_index // math.prod(spec.shape[axis + 1 :]) % size for axis, size in enumerate(spec.shape)]
    return f"at {index}: got {output[flat_index].item():.8g}, expected {expected[flat_index].item():.8g}"
