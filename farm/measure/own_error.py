"""Judges a problem's outputs, by limits from the reference's own error. docs/problems.md gives the reasons."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch, Tolerance
from farm.kernels.input_values import Inputs, torch_dtype
from farm.measure.numerics import Reference, compare_exactly, relative_errors, without_special_values
from registry import TensorSpec, Unsupported
from registry.dtypes import DTYPES, HALVES, UNIT_ROUNDOFF

# By bytes per element: the multiple of the own error, and the floors on the RMS and the worst, in roundoffs.
_RULES = {2: (4, 2.5, 10), 4: (8, 256, 2048), 8: (8, 4096, 32768)}
_BIAS_UNITS = 2
_LOOSEST_WORST = 0.5
_SMALL_SCALE = 1.01
_OTHER_DRAWS = 3
_TIE_UNITS, _TIE_DRAWS = 4, 4
_STEEPEST_SLOPE = 2.0**12

_vetted: set[tuple[str, CheckOptions]] = set()


class OwnErrorReference(Reference):
    """Making one raises `Unsupported` if a wrong kernel could pass."""

    def __init__(self, inputs: Inputs, options: CheckOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(inputs, options)
        self._specs = specs = self._signature.outputs()
        if [tuple(each.shape) for each in self._expected] != [spec.shape for spec in specs]:
            _refuse("the shapes of its outputs depend on its inputs' values")
        own = self._native(inputs.copies())
        self._own = [each if _is_discrete(spec) else None for each, spec in zip(own, specs, strict=True)]
        self._limits = [self._limits_of(at, each) for at, each in enumerate(own)]
        self._biases = [abs(_bias(*each)) for each in zip(own, self._expected, strict=True)]
        mark = self._signature.key, options
        if mark not in _vetted:
            self._refuse_if_random(own)
        for at, spec in enumerate(specs):
            if not _is_discrete(spec) and not self._stated(spec):
                self._refuse_if_loose(at, spec)
        if all(each.is_floating_point() and not each.any() for each in self._expected):
            _refuse("its output is constant, or nearly: all zeros would pass")
        if mark not in _vetted:
            self._refuse_if_constant()
            _vetted.add(mark)

    def _native(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        assert self._op.native
        return self._op.native(self._signature, *inputs)

    def _stated(self, spec: TensorSpec) -> tuple[float, float] | None:
        return self._op.stated_limits(self._signature, spec) if self._op.stated_limits else None

    def _limits_of(self, index: int, own: Tensor) -> Tolerance:
        spec, scale = self._specs[index], self._options.scale
        if stated := self._stated(spec):
            return Tolerance(scale * stated[0], scale * stated[1])
        if _is_discrete(spec):
            return Tolerance(0.0, 0.0)
        in_tf32 = self._options.tf32 and spec.dtype == "float32" and self._signature.multiplies
        like = "float16" if in_tf32 else spec.dtype
        factor, *floors = _RULES[DTYPES[like].bytes]
        try:
            pair = without_special_values(spec, own.reshape(-1), self._expected[index].reshape(-1))
        except Mismatch as mismatch:
            _refuse(f"the reference overflows or underflows in {spec.dtype}: {mismatch}")
        errors = relative_errors(*pair, None, Tolerance(0.0, 0.0))[0]
        rms = max(factor * errors.rms_error, floors[0] * UNIT_ROUNDOFF[like])
        worst = max(factor * errors.max_error, floors[1] * UNIT_ROUNDOFF[like])
        # A few elements do not average out, so one of them may be at the worst bound by itself.
        return Tolerance(scale * math.sqrt(rms**2 + max(0, worst**2 - rms**2) / spec.elements), scale * worst)

    def _compare(self, index: int, spec: TensorSpec, output: Tensor, expected: Tensor) -> Figures:
        if not self._limits[index].rms:
            return self._compare_steps(index, spec, output.double() if output.is_floating_point() else output)
        is_whole = not output.is_floating_point()
        pair = (output.double(), expected.double()) if is_whole else (output, expected)
        figures = self._compare_within(self._limits[index], index, spec, *pair)
        if spec.dtype in HALVES and not self._stated(spec):
            # Rounding errors have both signs, so a small common factor shows although each error is allowed.
            least = self._options.scale * max(
                4 * self._biases[index], _BIAS_UNITS * UNIT_ROUNDOFF[spec.dtype]
            )
            limit = least + 2 * figures.limits.rms / math.sqrt(spec.elements)
            if abs(bias := _bias(output, expected)) > limit and spec.elements > 16:
                raise Mismatch(
                    f"{spec.name} is wrong by a factor of {1 + bias:.4f} (limit {limit:.2e})", figures
                )
        return figures

    def _compare_steps(self, index: int, spec: TensorSpec, output: Tensor) -> Figures:
        """Near a tie or a rounding boundary, a whole number or an 8-bit float may fall either way."""
        expected = self._expected[index]
        if not torch.equal(output, expected):
            low, high = self._ties[index]
            agrees = ((low <= output) & (output <= high)) | (output.isnan() & expected.isnan())
            expected = torch.where(agrees, output, expected)
        return compare_exactly(spec, output.nan_to_num(), expected.nan_to_num())

    @cached_property
    def _ties(self) -> dict[int, tuple[Tensor, Tensor]]:
        """The least and the greatest value of each element, when the inputs move by a few roundings."""
        inputs = [each.dtype for each in self._signature.inputs() if not _is_discrete(each)]
        size = _TIE_UNITS * max((UNIT_ROUNDOFF[each] for each in inputs), default=0.0)
        answers = [self._expected, self._own]
        for seed in range(_TIE_DRAWS):
            for sign in (1, -1):
                answers.append(
                    self._perturbed(sign * size, torch.Generator(self._inputs.device).manual_seed(seed))
                )
        return {
            at: tuple(torch.stack([each[at].to(expected.dtype) for each in answers]).aminmax(dim=0))  # type: ignore[misc,union-attr]
            for at, expected in enumerate(self._expected)
            if self._own[at] is not None
        }

    @cached_property
    def _sensitivity(self) -> list[Tensor]:
        """Without the jumps of a step function, which would excuse any error."""
        slopes = Reference._sensitivity.func(self)  # type: ignore[attr-defined]
        sizes = [each.double().abs().reshape(-1).nan_to_num(0, 0, 0) for each in self._expected]
        return [
            slope.masked_fill(slope > _STEEPEST_SLOPE * size.clamp(min=float(size.mean())), 0.0)
            for slope, size in zip(slopes, sizes, strict=True)
        ]

    def _refuse_if_random(self, own: Sequence[Tensor]) -> None:
        again = self._native(self._inputs.copies())
        for spec, first, second in zip(self._specs, own, again, strict=True):
            if not _are_alike(first, second, spec):
                _refuse(f"it is random: two runs on the same inputs give another {spec.name}")

    def _refuse_if_constant(self) -> None:
        assert self._op.draw
        for seed in range(_OTHER_DRAWS):
            other = self._native(self._op.draw(self._signature, 2**31 + seed, self._inputs.device))
            if not all(map(self._would_pass, range(len(other)), other)):
                return
        _refuse("its output is constant, or nearly: the answer for other inputs would pass")

    def _would_pass(self, index: int, output: Tensor) -> bool:
        spec, expected = self._specs[index], self._expected[index].reshape(-1)
        if output.shape != spec.shape:
            _refuse("the shapes of its outputs depend on its inputs' values")
        if not self._limits[index].rms:
            return torch.equal(output.reshape(-1).to(expected.dtype), expected)
        try:
            pair = without_special_values(spec, output.reshape(-1).double(), expected.double())
        except Mismatch:
            return False
        narrowed = pair[0].to(output.dtype) if output.is_floating_point() else pair[0]
        return relative_errors(narrowed, pair[1], None, self._limits[index])[0].severity <= 1

    def _refuse_if_loose(self, index: int, spec: TensorSpec) -> None:
        limits, scale = self._limits[index], self._options.scale
        is_exact = DTYPES[spec.dtype].bytes >= 4 and not self._options.tf32 and scale == 1
        expected = self._expected[index]
        if limits.worst > _LOOSEST_WORST * scale:
            _refuse(
                f"{spec.name} is rounding noise, or steps with it: the reference's own error in {spec.dtype} "
                f"would allow one of {limits.worst:.2g} times an element's size; a problem may state a tolerance"
            )
        may_pass = (
            is_exact and limits.worst > (_SMALL_SCALE - 1) / 2 and spec.elements > 16 and expected.any()
        )
        if may_pass and self._would_pass(index, (_SMALL_SCALE * expected).to(torch_dtype(spec.dtype))):
            _refuse(f"the reference's own error in {spec.name} is so large that one of 1% would pass")


def _is_discrete(spec: TensorSpec) -> bool:
    return spec.dtype not in UNIT_ROUNDOFF or DTYPES[spec.dtype].bytes == 1


def _are_alike(first: Tensor, second: Tensor, spec: TensorSpec) -> bool:
    """Atomic additions may change the last bits."""
    first, second = (each.double().nan_to_num(0.0, 0.0, 0.0) for each in (first, second))
    allowed = 0 if _is_discrete(spec) else max(16 * UNIT_ROUNDOFF[spec.dtype], 1e-4)
    return bool((first - second).norm() <= allowed * first.norm())


def _bias(output: Tensor, expected: Tensor) -> float:
    """The factor that best fits a 16-bit output to the expected one, less 1."""
    if output.element_size() != 2 or not output.is_floating_point():
        return 0.0
    wide = output.double()
    finite = expected.masked_fill(~(wide.isfinite() & expected.isfinite()), 0.0).reshape(-1)
    # Below the smallest normal number, precision runs out.
    if (squares := float(finite.dot(finite))) <= len(finite) * torch.finfo(output.dtype).smallest_normal ** 2:
        return 0.0
    return float(wide.nan_to_num_(0.0, 0.0, 0.0).reshape(-1).dot(finite)) / squares - 1


def _refuse(cause: str) -> NoReturn:
    raise Unsupported(f"cannot be judged: {cause}")
