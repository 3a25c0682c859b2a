"""Registers the routers with PyTorch's dispatcher for the length of a `with` block.

The dispatcher's table has no lock, so it is changed only where the program enters or leaves the block.
"""

import threading
import warnings
from collections.abc import Sequence
from typing import Self

import torch

from farm.apply_runtime.kernels import Around, kernels_for
from farm.apply_runtime.routing import Router
from farm.core import torch_internals
from farm.core.errors import FarmError

_in_use = threading.Lock()


class Hooks:
    """Hooks is a context in which the routers replace their ops' kernels. It may be entered many times."""

    def __init__(self, routers: Sequence[Router], around: Around | None = None) -> None:
        """Every hit outside a graph capture goes through `around`, if that is given."""
        self._routers, self._around = routers, around
        self._library: torch.library.Library | None = None

    def __enter__(self) -> Self:
        if not _in_use.acquire(blocking=False):
            raise FarmError("farm.apply is already in effect in this process; farm export merges databases")
        try:
            # Each kernel must look up PyTorch's own before any of those is replaced.
            kernels = [(router.overload, kernels_for(router, self._around)) for router in self._routers]
            self._library = torch.library.Library("aten", "IMPL")
            with warnings.catch_warnings(action="ignore"):  # Torch warns when a kernel is replaced.
                for overload, by_key in kernels:
                    for key, kernel in by_key.items():
                        self._library.impl(overload, kernel, key, with_keyset=key.startswith("Autograd"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        library, self._library = self._library, None
        try:
            if library:
                torch_internals.destroy_library(library)
        finally:
            _in_use.release()
