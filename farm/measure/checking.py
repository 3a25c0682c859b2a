"""The calls that prove a kernel right, before and after it is timed."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch
from farm.kernels.input_values import Inputs, same_bits
from farm.kernels.kernel import Kernel
from farm.measure.numerics import Reference
from farm.measure.projection import Projection, slices_to_project
from registry import Signature

FULL, PROJECTION = "full", "projection"

# Up to this size a second reference costs under a millisecond or two, so the first call is checked too.
_CHEAP_FLOPS = 20_000_000
_CHEAP_BYTES = 1 << 20
_GLIMPSE_PER_AXIS = 8


class Checker:
    """Judges outputs for the values that `inputs` holds now: by projection if that accepts them, else in full."""

    def __init__(self, inputs: Inputs, seed: int, options: CheckOptions = DEFAULT_OPTIONS) -> None:
        self._inputs, self._options = inputs, options
        slices = None if options.full else slices_to_project(inputs.signature)
        self._projection = Projection(inputs, slices, seed, options) if slices else None

    @property
    def method(self) -> str:
        return PROJECTION if self._projection else FULL

    def __call__(self, outputs: tuple[Any, ...]) -> Figures:
        """Raises `Mismatch` if an output is wrong or an input was changed."""
        self.check_inputs()
        if self._projection and (figures := self._projection.accept(outputs)):
            return figures
        self._projection = None
        return self._reference.judge(outputs)

    def check_inputs(self) -> None:
        if name := self._inputs.first_changed():
            raise Mismatch(f"input {name} was modified")

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._inputs, self._options)


class CheckedCall:
    """A kernel bound to inputs on which it gave the right answer. Making one raises `Mismatch` otherwise.

    The kernel first sees other values in the same memory. So one reference also exposes a cached answer,
    a cached weight, and a part of the output that is never written.
    """

    def __init__(
        self,
        signature: Signature,
        kernel: Kernel,
        device: torch.device,
        seed: int,
        options: CheckOptions = DEFAULT_OPTIONS,
        first_call: Callable[[Callable[[], Any]], Any] = operator.call,
    ) -> None:
        """`first_call` makes that first call, in which the kernel may search or compile."""
        self._kernel = kernel
        self._inputs = Inputs(signature, device, seed)
        first = kernel.outputs(first_call(kernel.bind(self._inputs.tensors)))
        on_first = Checker(self._inputs, seed, replace(options, full=True))
        if signature.flops() <= _CHEAP_FLOPS and signature.bytes() <= _CHEAP_BYTES:
            on_first(first)
        else:
            on_first.check_inputs()
        earlier = _glimpse(first)
        del first, on_first

        self._inputs.draw()
        self._checker = Checker(self._inputs, seed, options)
        self.call = kernel.bind(self._inputs.tensors)
        outputs = kernel.outputs(self.call())
        try:
            self.figures = self._checker(outputs)
        except Mismatch as mismatch:
            if earlier and _identical(_glimpse(outputs), earlier) and bool(earlier[0].any()):
                message = f"stale answer: fresh inputs gave the previous output ({mismatch})"
                raise Mismatch(message, mismatch.figures) from None
            raise
        self.method = self._checker.method
        # Comparing with a copy is quicker than judging in full, but not than projecting.
        self._accepted = _copies(outputs) if self.method == FULL else None

    def confirm(self, last_result: Any) -> None:
        """Raises `Mismatch` unless the last timed call was still right."""
        if self._inputs.restore():
            last_result = self._kernel.bind(self._inputs.tensors)()
        outputs = self._kernel.outputs(last_result)
        try:
            if self._accepted and _identical(outputs, self._accepted):
                self._checker.check_inputs()
            else:
                self._checker(outputs)
        except Mismatch as mismatch:
            raise Mismatch(f"right at first, but not once timed: {mismatch}", mismatch.figures) from None


def _copies(outputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
    return tuple(output.detach().clone() for output in outputs if isinstance(output, Tensor))


def _glimpse(outputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """A few elements from all over the main output."""
    return tuple(
        output[tuple(slice(None, None, 1 + size // _GLIMPSE_PER_AXIS) for size in output.shape)]
        .detach()
        .clone()
        for output in outputs[:1]
        if isinstance(output, Tensor)
    )


def _identical(outputs: tuple[Any, ...], earlier: tuple[Tensor, ...]) -> bool:
    def form(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.device

    return len(outputs) == len(earlier) and all(
        isinstance(now, Tensor) and form(now) == form(before) and same_bits(now.detach(), before)
        for now, before in zip(outputs, earlier, strict=True)
    )
