"""One set of inputs and one reference for all the entrants of a race."""

from collections.abc import Callable
from typing import Any

import torch

from farm.core.checks import CheckOptions, Figures
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import Kernel
from farm.measure.checking import Checker
from registry import Signature


class SharedCheck:
    """Sharing saves a reference per entrant, and keeps the luck of memory placement out of the race.

    A kernel could pass here on a right answer that a rival left in freed memory. Its first call, on other
    values, makes that unlikely; a winner must also pass a `CheckedCall` of its own, which rules it out.
    """

    def __init__(self, signature: Signature, device: torch.device, seed: int, options: CheckOptions) -> None:
        self._inputs = Inputs(signature, device, seed)
        self._decoy = self._inputs.snapshot()
        self._inputs.draw()
        self._real = self._inputs.snapshot()
        self._checker = Checker(self._inputs, seed, options)

    @property
    def method(self) -> str:
        return self._checker.method

    def run_on_decoy_inputs(self, kernel: Kernel, first_call: Callable[[Callable[[], Any]], Any]) -> None:
        """Runs a kernel on other values in the same memory, so that whatever it caches or leaves is wrong."""
        self._inputs.load(self._decoy)
        kernel.outputs(first_call(self.bind(kernel)))
        self._checker.check_inputs()
        self.repair()

    def bind(self, kernel: Kernel) -> Callable[[], Any]:
        return kernel.bind(self._inputs.tensors)

    def judge(self, kernel: Kernel, call: Callable[[], Any]) -> Figures:
        """Makes the call once more. Raises `Mismatch` if it is wrong."""
        if self._inputs.restore():
            call = self.bind(kernel)
        return self._checker(kernel.outputs(call()))

    def repair(self) -> None:
        """Undoes whatever was done to the inputs."""
        self._inputs.load(self._real)

    @property
    def is_intact(self) -> bool:
        return self._inputs.first_changed() is None
