"""What a backend builds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from farm.worker.numerics import as_tuple


class Kernel:
    """A function of torch tensors. A backend with a runtime of its own overrides both methods."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def bind(self, inputs: Sequence[Tensor]) -> Callable[[], Any]:
        """The call that is checked and timed, on the values that the inputs hold now."""
        return partial(self.function, *inputs)

    def outputs(self, result: Any) -> tuple[Any, ...]:
        """What that call returned, as torch tensors. This step is not timed."""
        return as_tuple(result)
