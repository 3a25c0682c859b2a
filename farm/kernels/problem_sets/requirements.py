"""Declines a solution that needs what this machine lacks, as seen from what its code does when it is loaded."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType

from farm.kernels.native.context import current_building
from farm.kernels.native.refused_builds import refused_builds_raised
from farm.kernels.triton.installed import is_interpreter_on
from registry import Target, Unsupported

_PACKAGES = ("triton", "tilelang", "cutlass", "cuda", "cudnn", "cupy")


@contextlib.contextmanager
def loading_solution() -> Iterator[None]:
    """Raises `Unsupported` if the block needs a compiler or a kernel language that this machine lacks."""
    try:
        with refused_builds_raised():
            yield
    except ModuleNotFoundError as error:
        if error.name not in _PACKAGES:
            raise
        raise Unsupported(f"it needs the package {error.name}, which is not installed") from None


def check_triton_can_run(modules: Iterable[ModuleType], target: Target) -> None:
    """Raises `Unsupported` if the modules define a Triton kernel, and there is neither a GPU nor the interpreter."""
    triton = sys.modules.get("triton")
    if not triton or target.kind != "cpu" or is_interpreter_on():
        return
    values = [value for module in modules for value in vars(module).values()]
    values += [member for value in values if isinstance(value, type) for member in vars(value).values()]
    values += [value.__func__ for value in values if isinstance(value, staticmethod)]
    if any(isinstance(value, triton.KernelInterface) for value in values):
        raise Unsupported("it is written in Triton, which needs a GPU; TRITON_INTERPRET=1 checks it on a CPU")


def device_for(target: Target) -> str:
    """Returns the device for a solution's tensors. Code that is only compiled needs no memory."""
    return "meta" if current_building().compiles_only else target.torch_device
