"""Lists the ops that a function would run, with their constants, without running a kernel.

A compiler keeps whatever values the function uses while it is traced, also those that it reads from a file or a
variable only when it is called. The code alone does not show them, so this list is part of a cache key.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from farm.core import torch_internals
from farm.kernels.backend import Program
from farm.kernels.input_values import torch_dtype
from registry.torch_internals import TorchDispatchMode

_NEED_MEMORY = frozenset({"data_ptr", "numpy", "__dlpack__", "__array__"})


def dry_run(program: Program, device: str) -> list[Any]:
    """Returns the ops of one call, each with its arguments. A call that raises gives the ops before that."""
    fake_mode = torch_internals.FakeTensorMode(allow_non_fake_inputs=True)
    # The first call fills the function's own caches, so that the second is the same in every process.
    for _ in range(2):
        with fake_mode:
            inputs = [
                torch.empty_strided(spec.shape, spec.strides, dtype=torch_dtype(spec.dtype), device=device)
                for spec in program.signature.inputs()
            ]
        log = _OpLog(inputs)
        with (
            contextlib.suppress(Exception),  # The compiler will meet the same error, and report it.
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
            _triton_launches_logged(log.add),
            _WithoutMemory(),
            log,
        ):
            program.function(*inputs)
    return log.ops


class _OpLog(TorchDispatchMode):
    """This mode names a tensor by its place among those that the call has made, and keeps any other whole."""

    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.ops: list[Any] = []
        self._made = list(inputs)  # This keeps each tensor alive, so its id is not reused.
        self._places = {id(tensor): place for place, tensor in enumerate(inputs)}

    def add(self, name: str, arguments: Any) -> None:
        self.ops.append((name, [self._describe(leaf) for leaf in torch_internals.tree_leaves(arguments)]))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.add(str(op), (args, kwargs))
        result = op(*args, **(kwargs or {}))
        for tensor in torch_internals.tree_leaves(result):
            if isinstance(tensor, Tensor):
                self._places[id(tensor)] = len(self._made)
                self._made.append(tensor)
        return result

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return value.type  # Each slot has another index.
        if not isinstance(value, Tensor):
            return value
        has_values = not isinstance(value, torch_internals.FakeTensor)
        return (
            value if has_values and id(value) not in self._places else f"tensor {self._places.get(id(value))}"
        )


class _WithoutMemory(TorchFunctionMode):
    """This mode stops native code from getting the address of a tensor that has no memory."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _NEED_MEMORY and isinstance(
            args[0], torch_internals.FakeTensor
        ):
            raise RuntimeError("a dry run has no memory")
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def _triton_launches_logged(add: Callable[[str, Any], None]) -> Iterator[None]:
    """Makes `kernel[grid](...)` only log its arguments. The kernel's own source is in the key already."""
    if "triton" not in sys.modules:
        yield
        return
    from triton.runtime import KernelInterface

    launcher = KernelInterface.__getitem__
    KernelInterface.__getitem__ = lambda kernel, grid: lambda *args, **kwargs: add("triton", (args, kwargs))
    try:
        yield
    finally:
        KernelInterface.__getitem__ = launcher
