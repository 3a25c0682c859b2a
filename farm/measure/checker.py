"""Chooses how a kernel's outputs are compared with the reference, for one set of input values."""

from functools import cached_property
from typing import Any, NamedTuple

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Tolerance
from farm.kernels.input_values import Inputs
from farm.measure.numerics import Reference
from farm.measure.own_error import OwnErrorReference
from farm.measure.placement import WHOLE, Placement
from farm.measure.projection import Projection, slices_to_project
from registry.catalog import op_named

FULL, PROJECTION, PARTIAL = "full", "projection", "partial"


class Acceptance(NamedTuple):
    """An Acceptance says that outputs were right, by which method that was shown, and how large their errors were."""

    method: str
    figures: Figures


class Checker:
    """A Checker compares outputs with the reference for the values that `inputs` holds now.

    It first tries a cheap projection, which can only accept. Only the full reference can call an output wrong.
    """

    def __init__(
        self, inputs: Inputs, seed: int, options: CheckOptions = DEFAULT_OPTIONS, placement: Placement = WHOLE
    ) -> None:
        self._inputs, self._options, self._placement = inputs, options, placement
        may_project = placement.has_room_to_project and not (options.full or options.has_fill)
        slices = slices_to_project(inputs.signature) if may_project else None
        self._projection = Projection(inputs, slices, seed, options) if slices else None

    def __call__(self, outputs: tuple[Any, ...]) -> Acceptance:
        """Accepts the outputs, or raises `Mismatch` if an output is wrong."""
        if self._projection and (figures := self._projection.accept(outputs)):
            return Acceptance(PROJECTION, figures)
        return Acceptance(FULL, self._reference.judge(outputs))

    def limits(self) -> list[Tolerance]:
        """Returns the limits of each output as a whole."""
        return self._reference.limits()

    @cached_property
    def _reference(self) -> Reference:
        return reference_for(self._inputs, self._options, self._placement)


def reference_for(
    inputs: Inputs, options: CheckOptions = DEFAULT_OPTIONS, placement: Placement = WHOLE
) -> Reference:
    """Computes the full reference, with the limits on a kernel's error.

    A built-in op's limits come from a formula. A problem is an op that a user defines by a function, and its limits
    come from that function's own rounding error.
    """
    return (OwnErrorReference if op_named(inputs.signature.op).native else Reference)(
        inputs, options, placement
    )
