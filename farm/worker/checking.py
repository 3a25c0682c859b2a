"""The calls that prove a kernel right, before and after it is timed."""

from typing import Any

import torch
from torch import Tensor

from farm.worker.inputs import Inputs, same_bits
from farm.worker.kernel import Kernel
from farm.worker.numerics import Figures, Mismatch, Reference
from registry import Signature

# Up to this size a second reference costs under a millisecond or two, so the first call is checked too.
_CHEAP_FLOPS = 20_000_000
_CHEAP_BYTES = 1 << 20


class CheckedCall:
    """A kernel bound to inputs on which it gave the right answer. Making one raises `Mismatch` otherwise.

    The kernel first sees other values in the same memory. So one reference also exposes a cached answer,
    a cached weight, and a part of the output that is never written.
    """

    def __init__(
        self, signature: Signature, kernel: Kernel, device: torch.device, seed: int, *, tf32: bool = False
    ) -> None:
        self._kernel = kernel
        self._inputs = Inputs(signature, device, seed)
        first = kernel.outputs(kernel.bind(self._inputs.tensors)())
        self._check_inputs()
        if signature.flops() <= _CHEAP_FLOPS and signature.bytes() <= _CHEAP_BYTES:
            Reference(self._inputs, tf32=tf32).judge(first)
        earlier = _copies(first[:1])
        del first

        self._inputs.draw()
        self._reference = Reference(self._inputs, tf32=tf32)
        self.call = kernel.bind(self._inputs.tensors)
        outputs = kernel.outputs(self.call())
        self._check_inputs()
        try:
            self.figures: Figures = self._reference.judge(outputs)
        except Mismatch as mismatch:
            if earlier and _identical(outputs[:1], earlier) and bool(earlier[0].any()):
                message = f"stale answer: fresh inputs gave the previous output ({mismatch})"
                raise Mismatch(message, mismatch.figures) from None
            raise
        self._accepted = _copies(outputs)

    def confirm(self, last_result: Any) -> None:
        """Raises `Mismatch` unless the last timed call was still right."""
        if self._inputs.restore():
            last_result = self._kernel.bind(self._inputs.tensors)()
        outputs = self._kernel.outputs(last_result)
        try:
            self._check_inputs()
            if not _identical(outputs, self._accepted):
                self._reference.judge(outputs)
        except Mismatch as mismatch:
            raise Mismatch(f"right at first, but not once timed: {mismatch}", mismatch.figures) from None

    def _check_inputs(self) -> None:
        if name := self._inputs.first_changed():
            raise Mismatch(f"input {name} was modified")


def _copies(outputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
    return tuple(output.detach().clone() for output in outputs if isinstance(output, Tensor))


def _identical(outputs: tuple[Any, ...], earlier: tuple[Tensor, ...]) -> bool:
    def form(tensor: Tensor) -> tuple[Any, ...]:
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.device

    return len(outputs) == len(earlier) and all(
        isinstance(now, Tensor) and form(now) == form(before) and same_bits(now.detach(), before)
        for now, before in zip(outputs, earlier, strict=True)
    )
