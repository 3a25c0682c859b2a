"""Puts routers into PyTorch's dispatcher, in the place of the kernels of the ops that have winners.

That place is below autograd and autocast, so gradients and casts work as ever, and a call looks as it did to
`farm.capture`. Other ops never enter Python, which a torch function or dispatch mode would make them all do.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from farm.applying.routing import Router

Kernel = Callable[..., Any]
"""Takes the dispatcher's key set, and then the op's arguments."""


class _Thread(threading.local):
    is_substituting = False
    """What a winner calls is PyTorch's own, as it was when the winner was timed."""


_thread = _Thread()
_is_autocasting = torch._C._is_any_autocast_enabled


@contextlib.contextmanager
def hooked(routers: Sequence[Router]) -> Iterator[None]:
    kernels = [(router.overload, *each) for router in routers for each in _kernels(router).items()]
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns of replacing a kernel
            for overload, key, kernel in kernels:
                library.impl(overload, kernel, key, with_keyset=True)
        yield
    finally:
        library._destroy()


def _kernels(router: Router) -> dict[str, Kernel]:
    key, name = "CPU" if router.is_cpu else "CUDA", router.overload.name()
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    if has_kernel(key) or not has_kernel("CompositeImplicitAutograd"):
        return {key: _routing(router, _original(router, key))}
    # An op that is made of other ops, as attention is, never gets below autograd but in inference mode.
    above = _original(router, f"Autograd{key}")
    return {
        key: _routing(router, _original(router, key)),
        f"Autograd{key}": _above_autograd(router, above, key),
    }


def _original(router: Router, key: str) -> Kernel:
    if router.overload is torch.ops.aten.convolution.default:
        return _cpu_convolution if router.is_cpu else _gpu_convolution
    return torch.library.get_kernel(router.overload, key).call_boxed


# All that ATen's convolution does is to add four settings. This way takes half as long as boxing its lists.
def _cpu_convolution(keyset: Any, *args: Any) -> Tensor:
    return torch._convolution(*args, False, False, True, False)


def _gpu_convolution(keyset: Any, *args: Any) -> Tensor:
    c: Any = torch._C
    deterministic = c._get_cudnn_deterministic() or c._get_deterministic_algorithms()
    tf32 = c._get_fp32_precision_getter("cuda", "conv") == "tf32"
    return torch._convolution(*args, c._get_cudnn_benchmark(), deterministic, c._get_cudnn_enabled(), tf32)


def _routing(router: Router, original: Kernel) -> Kernel:
    routes_for, is_cpu = router.routes.get, router.is_cpu

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if _thread.is_substituting:
            return original(keyset, *args, **kwargs)
        routes, substitute = routes_for(args[0].shape), None
        if routes is not None and (is_cpu or router.is_on_its_device(args[0])):
            form = [
                (each.shape, each.stride(), each.dtype) if isinstance(each, Tensor) else each for each in args
            ]
            for known, known_kwargs, its_substitute in routes:
                if form == known and kwargs == known_kwargs:
                    substitute = its_substitute
                    break
            else:
                default = functools.partial(original, keyset, *args, **kwargs)
                substitute = _substituting(router.add_route, form, args, kwargs, default)
        if substitute is None:
            router.misses += 1
            return original(keyset, *args, **kwargs)
        router.hits += 1
        return _substituting(substitute, args)

    return kernel


def _substituting(function: Callable[..., Any], *arguments: Any) -> Any:
    _thread.is_substituting = True
    try:
        if not _is_autocasting():
            return function(*arguments)
        with torch._C._DisableAutocast():  # it would lower the precision of the winner's own products
            return function(*arguments)
    finally:
        _thread.is_substituting = False


def _above_autograd(router: Router, original: Kernel, key: str) -> Kernel:
    """A winner would here decide the backward pass too, which was not timed, so it serves inference alone."""
    routing, plain = _routing(router, original), {}

    def is_plain(keyset: Any) -> bool:
        """No sparse tensor, subclass, mode or transform has a say in the call."""
        for each in (f"Autograd{key}", "ADInplaceOrView", "BackendSelect"):
            keyset = keyset.remove(getattr(DispatchKey, each))
        return keyset.highestPriorityTypeId() == getattr(DispatchKey, key)

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if (keys := keyset.raw_repr()) not in plain:
            plain[keys] = is_plain(keyset)
        if plain[keys] and not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)):
            return routing(keyset, *args, **kwargs)
        router.misses += not _thread.is_substituting
        return original(keyset, *args, **kwargs)

    return kernel
