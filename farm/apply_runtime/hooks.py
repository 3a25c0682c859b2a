"""Registers the routers with PyTorch's dispatcher for the length of a `with` block.

The dispatcher's table has no lock, so it is changed only while no other thread is inside PyTorch. A hook that cannot be
removed for that reason stays, and passes every call on to PyTorch's own kernel.
"""

import threading
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch

from farm.apply_runtime.kernels import Around, Kernel, hide_from_dynamo, kernels_for, original_kernels
from farm.apply_runtime.other_threads import others_held_back
from farm.apply_runtime.routing import Router
from farm.core import torch_internals
from farm.core.errors import FarmError

_ATTEMPTS_TO_ENTER, _ATTEMPTS_TO_LEAVE = 10, 2


class _Hook:
    """A _Hook stands in the dispatcher for one overload on one kind of device. What it runs can change at any time."""

    def __init__(self, router: Router) -> None:
        self._overload = router.overload
        self.originals = original_kernels(router)
        self.kernels = self.originals
        self.library = torch.library.Library("aten", "IMPL")

    def register(self) -> None:
        """Puts the hook in place of PyTorch's kernels."""
        with warnings.catch_warnings(action="ignore"):  # Torch warns when a kernel is replaced.
            for key in self.originals:
                self.library.impl(
                    self._overload, self._forward(key), key, with_keyset=key.startswith("Autograd")
                )

    def _forward(self, key: str) -> Kernel:
        def forward(*args: Any, **kwargs: Any) -> Any:
            return self.kernels[key](*args, **kwargs)

        hide_from_dynamo(forward)
        return forward


_in_use = threading.Lock()
_registered: dict[tuple[Any, bool], _Hook] = {}


class Hooks:
    """Hooks is a context in which the routers replace their ops' kernels. It may be entered many times."""

    def __init__(self, routers: Sequence[Router], around: Around | None = None) -> None:
        """Every hit outside a graph capture goes through `around`, if that is given, which must then check it."""
        self._routers = {(router.overload, router.is_cpu): router for router in routers}
        self._around = around
        self.unhooked: list[Router] = []
        """The last entry could not hook these routers, because another thread may have been inside PyTorch."""

    def __enter__(self) -> Self:
        if not _in_use.acquire(blocking=False):
            raise FarmError("farm.apply is already in effect in this process; farm export merges databases")
        try:
            self._register_missing()
            self.unhooked = [router for name, router in self._routers.items() if name not in _registered]
            for name, router in self._routers.items():
                if hook := _registered.get(name):
                    hook.kernels = kernels_for(router, hook.originals, self._around)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for hook in _registered.values():
                hook.kernels = hook.originals
            if _registered:
                with others_held_back(_ATTEMPTS_TO_LEAVE) as is_safe:
                    while is_safe and _registered:
                        torch_internals.destroy_library(_registered.popitem()[1].library)
        finally:
            _in_use.release()

    def _register_missing(self) -> None:
        # Each hook must look up PyTorch's own kernels before any of those is replaced.
        hooks = {name: _Hook(router) for name, router in self._routers.items() if name not in _registered}
        if not hooks:
            return
        with others_held_back(_ATTEMPTS_TO_ENTER) as is_safe:
            if is_safe:
                for name, hook in hooks.items():
                    _registered[name] = hook
                    hook.register()
