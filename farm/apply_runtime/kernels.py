"""The functions that take the place of an op's kernels in PyTorch's dispatcher, and route its calls.

That place is below autograd and autocast, so gradients and casts work as usual, and a call looks as it did to
`farm.capture`. Other ops never enter Python, which a torch function or dispatch mode would make them all do.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, Tensor

from farm.apply_runtime.reentry_guard import call_unhooked, thread
from farm.apply_runtime.routing import NO_ROUTES, Route, Router
from farm.core import torch_internals
from farm.core.torch_internals import (
    any_requires_grad,
    cudnn_benchmark,
    cudnn_deterministic,
    cudnn_enabled,
    fp32_precision,
)
from farm.inputs.capture.recorder import is_capturing_graph
from registry.torch_internals import has_kernel_for, is_composite

Kernel = Callable[..., Any]


Around = Callable[[Route, Callable[[], Any], Callable[[], Any]], Any]
"""Takes a hit's route, its call with the winner and its call with the default, and gives its result."""


def _hide_from_dynamo(kernel: Kernel) -> None:
    """It would compile the router and the winner. Unlike `torch.compiler.disable`, this costs a call nothing."""
    skip = torch_internals.FrameAction.SKIP
    torch_internals.set_frame_strategy(kernel.__code__, torch_internals.FrameStrategy(skip, skip))


def kernels_for(router: Router, around: Around | None) -> dict[str, Kernel]:
    """Returns the kernels that route an op's calls, by dispatch key."""
    key = "CPU" if router.is_cpu else "CUDA"
    kernels = {key: _routing(router, _original(router, key), around)}
    # An op that is made of other ops, as attention is, gets below autograd only in inference mode.
    if is_composite(router.overload) and not has_kernel_for(router.overload.name(), key):
        kernels[f"Autograd{key}"] = _above_autograd(router, kernels[key], key)
    for kernel in kernels.values():
        _hide_from_dynamo(kernel)
    return kernels


def _original(router: Router, key: str) -> Kernel:
    if router.overload is torch.ops.aten.convolution.default:
        return _cpu_convolution if router.is_cpu else _gpu_convolution
    keys = torch.DispatchKeySet(getattr(DispatchKey, key))
    return functools.partial(torch.library.get_kernel(router.overload, key).call_boxed, keys)


# All that ATen's convolution does is to add four settings. This way takes half as long as boxing its lists.
def _cpu_convolution(*args: Any) -> Tensor:
    return torch._convolution(*args, False, False, True, False)  # type: ignore[call-overload]


def _gpu_convolution(*args: Any) -> Tensor:
    deterministic = cudnn_deterministic() or torch.are_deterministic_algorithms_enabled()
    tf32 = fp32_precision("cuda", "conv") == "tf32"
    settings = cudnn_benchmark(), deterministic, cudnn_enabled(), tf32
    return torch._convolution(*args, *settings)  # type: ignore[call-overload]


def _routing(router: Router, original: Kernel, around: Around | None) -> Kernel:
    routes_for, key_arg_index, has_one_result = router.routes.get, router.key_arg_index, router.results == 1

    def run(substitute: Kernel, tensors: tuple[Tensor, ...]) -> Any:
        result = call_unhooked(substitute, tensors)
        return result[0] if has_one_result and type(result) is tuple else result

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if thread.is_in_winner:
            return original(*args, **kwargs)
        if (routes := routes_for(shape := args[key_arg_index].shape)) is None:
            routes = router.add_shape(shape)
        if routes is not NO_ROUTES:
            for route in routes:
                length, constants_of, constants, keywords, tensors_of, are_alike, substitute, saved_us, _ = (
                    route
                )
                if (
                    length == len(args)
                    and constants_of(args) == constants
                    and are_alike(*(tensors := tensors_of(args)))
                    and kwargs == keywords
                ):
                    break
            else:
                route = router.add_route(routes, args, kwargs, functools.partial(original, *args, **kwargs))
                substitute, saved_us, tensors = route.substitute, route.saved_us, route.tensors_of(args)
            if substitute is not None:
                router.hits += 1
                router.saved_us += saved_us
                if around and not is_capturing_graph():
                    return around(
                        route,
                        functools.partial(run, substitute, tensors),
                        functools.partial(original, *args, **kwargs),
                    )
                return run(substitute, tensors)
        router.misses += 1
        return original(*args, **kwargs)

    return kernel


def _above_autograd(router: Router, routing: Kernel, key: str) -> Kernel:
    """Here a winner would also replace the backward pass, which was not timed. So it is only for inference."""
    original = torch.library.get_kernel(router.overload, f"Autograd{key}").call_boxed
    plain: dict[int, bool] = {}

    def is_plain(keyset: Any) -> bool:
        """No sparse tensor, subclass, mode or transform takes part in the call."""
        for each in (f"Autograd{key}", "ADInplaceOrView", "BackendSelect"):
            keyset = keyset.remove(getattr(DispatchKey, each))
        return keyset.highestPriorityTypeId() == getattr(DispatchKey, key)

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if not (thread.is_in_winner or (torch.is_grad_enabled() and any_requires_grad(*args))):
            if (keys := keyset.raw_repr()) not in plain:
                plain[keys] = is_plain(keyset)
            if plain[keys]:
                return routing(*args, **kwargs)
        router.misses += not thread.is_in_winner
        return original(keyset, *args, **kwargs)

    return kernel
