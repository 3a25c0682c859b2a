"""What a backend builds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from farm.kernels.device import Device
from farm.kernels.timer import Timer


class Kernel:
    """A function of torch tensors. A backend with a runtime of its own overrides the methods."""

    digest: str | None = None
    """Equal for two kernels that run the same binary; None where that cannot be told."""
    is_emulated = False
    is_interpreted = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def bind(self, inputs: Sequence[Tensor]) -> Callable[[], Any]:
        """The call that is checked and timed, on the values that the inputs hold now."""
        return partial(self.function, *inputs)

    def outputs(self, result: Any) -> tuple[Any, ...]:
        """What that call returned, as torch tensors. This step is not timed."""
        return as_tuple(result)

    def timer(self, device: Device, l2: str) -> Timer:
        """The device's own timer, unless the kernel's work is queued where that timer cannot see it."""
        return device.timer(l2)


def as_tuple(result: Any) -> tuple[Any, ...]:
    """A subclass of tuple or list is read without its own methods, which could do work."""
    if isinstance(result, tuple):
        return tuple(tuple.__iter__(result))
    return tuple(list.__iter__(result)) if isinstance(result, list) else (result,)
