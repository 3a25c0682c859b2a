"""Defines the kernel, which is what a backend builds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from farm.kernels.device import Device
from farm.kernels.timer import Timer


class Kernel:
    """A Kernel wraps a function of torch tensors. A backend with its own runtime overrides the methods."""

    digest: str | None = None
    """The digest is equal for two kernels that run the same binary. It is None if that is unknown."""
    is_emulated = False
    is_interpreted = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def has_own_memory(self) -> bool:
        """A backend that overrides `bind` copies the inputs to its own runtime."""
        return type(self).bind is not Kernel.bind

    def bind(self, inputs: Sequence[Tensor]) -> Callable[[], Any]:
        """Returns the call that is checked and timed, on the values that the inputs hold now."""
        return partial(self.function, *inputs)

    def outputs(self, result: Any) -> tuple[Any, ...]:
        """Converts the result of that call to torch tensors. This step is not timed."""
        return as_tuple(result)

    def timer(self, device: Device, l2: str) -> Timer:
        """Returns the device's usual timer. Override it if that timer cannot see the kernel's work."""
        return device.timer(l2)


def as_tuple(result: Any) -> tuple[Any, ...]:
    """Returns a call's result as a tuple.

    It does not call the methods of a subclass of tuple or list, because they could do untimed work.
    """
    if isinstance(result, tuple):
        return tuple(tuple.__iter__(result))
    return tuple(list.__iter__(result)) if isinstance(result, list) else (result,)
