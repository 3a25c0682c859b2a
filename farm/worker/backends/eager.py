"""PyTorch's eager mode: the function runs as it is."""

from collections.abc import Callable
from typing import Any

from farm.worker.kernel import Kernel
from registry import Target


def build(function: Callable[..., Any], target: Target) -> Kernel:
    return Kernel(function)
