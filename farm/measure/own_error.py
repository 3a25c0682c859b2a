"""Judges a problem's outputs, with limits that come from the reference's own error.

The own error is the difference between the reference in the case's dtypes and the reference in float64.
docs/problems.md gives the reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch, Tolerance
from farm.kernels.input_values import Inputs, torch_dtype
from farm.measure.bands import LARGE, Band
from farm.measure.comparison import Comparison, are_alike
from farm.measure.memory import is_discrete
from farm.measure.numerics import Reference
from farm.measure.placement import WHOLE, Placement
from farm.measure.reference_parts import ReferencePart
from registry import TensorSpec, Unsupported
from registry.dtypes import DTYPES, HALVES, UNIT_ROUNDOFF

# The key is the bytes per element. The values are the allowed multiple of the own error, and the lowest limits
# on the RMS error and on the worst error, in unit roundoffs.
_RULES = {2: (4, 2.5, 10), 4: (8, 256, 2048), 8: (8, 4096, 32768)}
_BIAS_UNITS = 2
_LOOSEST_WORST = 0.5
_CANCELLING_UNITS = 8
_RANDOM_SHARE = 0.05
_SMALL_SCALE = 1.01
_OTHER_DRAWS = 3
_TIE_UNITS, _TIE_DRAWS = 4, 4
_STEEPEST_SLOPE = 2.0**12

_vetted: set[tuple[str, CheckOptions]] = set()


class _ProblemPart(ReferencePart):
    """This is a part of a problem's reference.

    The problem may have steps, such as a rounding or a choice, that farm does not know about.
    """

    @cached_property
    def sensitivity(self) -> list[Tensor]:
        """Returns the sensitivities without the jumps of a step function, which would excuse any error."""
        slopes = super().sensitivity
        for slope, expected in zip(slopes, self.expected, strict=True):
            size = expected.double().abs().nan_to_num_(0, 0, 0)
            slope.masked_fill_(slope > size.clamp_(min=float(size.mean())).mul_(_STEEPEST_SLOPE), 0.0)
        return slopes

    @cached_property
    def ties(self) -> dict[int, tuple[Tensor, Tensor]]:
        """Returns the least and greatest value of each discrete element when the inputs move by a few
        roundings.
        """
        roundoffs = [UNIT_ROUNDOFF[spec.dtype] for spec in self.inputs.specs if not is_discrete(spec)]
        size = _TIE_UNITS * max(roundoffs, default=0.0)
        bounds = {
            index: (self.expected[index], self.expected[index])
            for index, spec in enumerate(self.inputs.signature.outputs())
            if is_discrete(spec)
        }

        def include(answer: Sequence[Tensor]) -> None:
            for index, (low, high) in bounds.items():
                values = answer[index].to(low.dtype)
                bounds[index] = torch.minimum(low, values), torch.maximum(high, values)

        include(self.native())
        for seed in range(_TIE_DRAWS):
            for sign in (1, -1):
                include(self.perturbed(sign * size, torch.Generator(self.place).manual_seed(seed)))
        return bounds


class OwnErrorReference(Reference):
    """An OwnErrorReference is the reference of a user's problem, with limits from its own error.

    Creating one raises `Unsupported` if a wrong kernel could pass.
    """

    _part_type = _ProblemPart

    def __init__(
        self, inputs: Inputs, options: CheckOptions = DEFAULT_OPTIONS, placement: Placement = WHOLE
    ) -> None:
        self._is_all_zeros = True
        super().__init__(inputs, options, placement)
        vetted_key = self._signature.key, replace(options, margin=1.0)
        self._random_output: str | None = None
        self._own = self._compare(ReferencePart.native if vetted_key in _vetted else self._native_twice)
        if cancelling := [index for index in range(len(self._bands)) if self._has_cancelled_terms(index)]:
            self._own = self._compare(ReferencePart.native, lenient=cancelling)
        limits = [self._limits(index, options) for index in range(len(self._bands))]
        if self._random_output:
            _refuse(f"it is random: two runs on the same inputs give another {self._random_output}")
        for index in range(len(self._bands)):
            if not is_discrete(spec := self._spec_of(index)) and not self._stated_limits(spec):
                self._refuse_if_loose(index, limits[index])
        if self._op.has_given_values:
            return
        if self._is_all_zeros:
            _refuse("its output is constant, or nearly: all zeros would pass")
        if vetted_key not in _vetted:
            if all(self._passes_for_other_inputs(seed, limits) for seed in range(_OTHER_DRAWS)):
                _refuse("its output is constant, or nearly: the answer for other inputs would pass")
            _vetted.add(vetted_key)

    def _inspect(self, part: ReferencePart) -> None:
        _refuse_if_misshapen(part, part.expected)
        self._is_all_zeros &= all(right.is_floating_point() and not right.any() for right in part.expected)

    def _stated_limits(self, spec: TensorSpec) -> tuple[float, float] | None:
        return self._op.stated_limits(self._signature, spec) if self._op.stated_limits else None

    def _is_exact(self, spec: TensorSpec) -> bool:
        return is_discrete(spec) and not self._stated_limits(spec)

    def _may_hide_elements(self, spec: TensorSpec, squares: float) -> bool:
        return not is_discrete(spec)

    def _has_cancelled_terms(self, index: int) -> bool:
        """Says whether some of a band's elements are small only by chance, and have the errors of large ones."""
        if self._bands[index].is_whole:
            return False
        limit = _CANCELLING_UNITS * UNIT_ROUNDOFF[self._spec_of(index).dtype]
        return not self._own[index].passes(Tolerance(limit, limit))

    def _new_comparison(self, index: int) -> Comparison:
        spec, band = self._spec_of(index), self._bands[index]
        return Comparison(spec, band.typical, band.ceiling, fits_bias=spec.dtype in HALVES)

    def _limits(self, index: int, options: CheckOptions) -> Tolerance:
        spec, scale = self._spec_of(index), options.scale
        if stated := self._stated_limits(spec):
            return Tolerance(scale * stated[0], scale * stated[1])
        if is_discrete(spec):
            return Tolerance(0.0, 0.0)
        in_tf32 = options.tf32 and spec.dtype == "float32" and self._signature.multiplies
        rule_dtype = "float16" if in_tf32 else spec.dtype
        factor, *floors = _RULES[DTYPES[rule_dtype].bytes]
        try:
            errors = self._own[index].figures(Tolerance(0.0, 0.0))
        except Mismatch as mismatch:
            _refuse(f"the reference overflows or underflows in {spec.dtype}: {mismatch}")
        rms = max(factor * errors.rms_error, floors[0] * UNIT_ROUNDOFF[rule_dtype])
        worst = max(factor * errors.max_error, floors[1] * UNIT_ROUNDOFF[rule_dtype])
        # A few elements do not average out, so one of them may be at the worst bound by itself.
        elements = max(self._own[index].elements, 1)
        return Tolerance(scale * math.sqrt(rms**2 + max(0, worst**2 - rms**2) / elements), scale * worst)

    def _settle_ties(self, part: ReferencePart, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Returns the expected outputs, with the kernel's value wherever that is equally right.

        Near a tie or a rounding boundary, an integer or an 8-bit float may be rounded either way.
        """
        assert isinstance(part, _ProblemPart)
        settled = list(super()._settle_ties(part, outputs))
        for index, (spec, output) in enumerate(zip(self._specs, outputs, strict=True)):
            if self._is_exact(spec):
                wide = output.double() if output.is_floating_point() else output
                if not torch.equal(wide, settled[index]):
                    low, high = part.ties[index]
                    settled[index] = torch.where((low <= wide) & (wide <= high), wide, settled[index])
        return settled

    def _accept(self, index: int, comparison: Comparison, figures: Figures) -> Figures:
        super()._accept(index, comparison, figures)
        spec, elements = self._spec_of(index), comparison.elements
        if spec.dtype in HALVES and elements > 16 and not self._stated_limits(spec):
            # Rounding errors have both signs, so a small common factor is a bug even if each error is allowed.
            least = max(4 * abs(self._own[index].bias), _BIAS_UNITS * UNIT_ROUNDOFF[spec.dtype])
            limit = self._options.scale * least + 2 * figures.limits.rms / math.sqrt(elements)
            if abs(comparison.bias) > self._options.margin * limit:
                message = f"{spec.name} is wrong by a factor of {1 + comparison.bias:.4f} (limit {limit:.2e})"
                raise Mismatch(
                    f"{message}; the factor is fitted to {elements:,} of {spec.elements:,} elements", figures
                )
        return figures

    def _native_twice(self, part: ReferencePart) -> list[Tensor]:
        """Returns the part in the case's own dtypes, and notes an output that differs on a second run."""
        first, second = (_refuse_if_misshapen(part, part.native()) for _ in range(2))
        for band in self._bands:
            one, other = first[band.output], second[band.output]
            if band.is_whole:
                is_repeated = are_alike(one, other)
            else:
                inside = part.expected[band.output].abs() < band.ceiling
                is_repeated = not self._is_answer(band) or are_alike(
                    one[inside], other[inside], _RANDOM_SHARE
                )
            if not is_repeated:
                self._random_output = self._random_output or self._specs[band.output].name
        return first

    def _is_answer(self, band: Band) -> bool:
        """Small elements may be mere noise beside ordinary ones, but ordinary ones beside large ones are not."""
        return (self._bands[band.output].typical or 0) >= LARGE and band.ceiling >= 1 / LARGE

    def _passes_for_other_inputs(self, seed: int, limits: list[Tolerance]) -> bool:
        assert self._op.draw
        others = self._op.draw(self._signature, 2**31 + seed, self._inputs.device)
        comparisons = self._compare(lambda part: _refuse_if_misshapen(part, part.native(others)))
        return all(map(Comparison.passes, comparisons, limits))

    def _refuse_if_loose(self, index: int, limits: Tolerance) -> None:
        spec, band = self._spec_of(index), self._bands[index]
        scale = self._options.scale * self._options.margin
        if not band.is_whole:
            if self._is_answer(band) and limits.rms > _LOOSEST_WORST * scale:
                _refuse(f"beside its large elements, {spec.name} is rounding noise in {spec.dtype}")
            return
        is_precise = DTYPES[spec.dtype].bytes >= 4 and not self._options.tf32 and scale == 1
        if limits.worst > _LOOSEST_WORST * scale:
            _refuse(
                f"{spec.name} is rounding noise, or steps with it: the reference's own error in {spec.dtype} "
                f"would allow one of {limits.worst:.2g} times an element's size; a problem may state a tolerance"
            )

        def scaled(part: ReferencePart) -> list[Tensor]:
            outputs = list(part.expected)
            outputs[index] = (_SMALL_SCALE * outputs[index]).to(torch_dtype(spec.dtype))
            return outputs

        may_pass = is_precise and limits.worst > (_SMALL_SCALE - 1) / 2 and spec.elements > 16
        if may_pass and band.typical and self._compare(scaled)[index].passes(limits):
            _refuse(f"the reference's own error in {spec.name} is so large that one of 1% would pass")


def _refuse_if_misshapen(part: ReferencePart, outputs: Sequence[Tensor]) -> list[Tensor]:
    """Returns the outputs, if they have the shapes that the case says."""
    if [tuple(output.shape) for output in outputs] != part.output_shapes():
        _refuse("the shapes of its outputs depend on its inputs' values")
    return list(outputs)


def _refuse(cause: str) -> NoReturn:
    raise Unsupported(f"cannot be judged: {cause}")
