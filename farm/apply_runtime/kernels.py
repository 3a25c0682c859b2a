"""The functions that replace an op's kernels in PyTorch's dispatcher, and route its calls.

They run below autograd and autocast. So gradients and casts work as usual, and a call looks as it did to
`farm.capture`. Calls of other ops never enter Python, as they all would under a torch function mode or a dispatch
mode.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKey, Tensor

from farm.apply_runtime.reentry_guard import thread
from farm.apply_runtime.routes import NO_ROUTES, Route
from farm.apply_runtime.routing import Router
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
"""An Around function wraps a hit.

It takes the route, the call with the winner and the call with the default, and returns the result that the program
gets.
"""


def hide_from_dynamo(kernel: Kernel) -> None:
    """Stops Dynamo from compiling this function and all that it calls.

    Unlike `torch.compiler.disable`, this adds no time to a call.
    """
    skip = torch_internals.FrameAction.SKIP
    torch_internals.set_frame_strategy(kernel.__code__, torch_internals.FrameStrategy(skip, skip))


def original_kernels(router: Router) -> dict[str, Kernel]:
    """Returns PyTorch's own kernels for the router's op, by each dispatch key at which its calls are intercepted."""
    key = "CPU" if router.is_cpu else "CUDA"
    kernels = {key: _original_kernel(router, key)}
    # An op that is made of other ops, such as attention, gets below autograd only in inference mode. So it needs a
    # second kernel, at the autograd key.
    if is_composite(router.overload) and not has_kernel_for(router.overload.name(), key):
        kernels[f"Autograd{key}"] = torch.library.get_kernel(router.overload, f"Autograd{key}").call_boxed
    return kernels


def kernels_for(router: Router, originals: dict[str, Kernel], around: Around | None) -> dict[str, Kernel]:
    """Returns the kernels that route an op's calls, for the same dispatch keys as the original ones."""
    key, *autograd_keys = originals
    routing = _routing_kernel(router, originals[key], around)
    return {key: routing} | {
        name: _autograd_kernel(router, routing, originals[name], key) for name in autograd_keys
    }


def _original_kernel(router: Router, key: str) -> Kernel:
    """Returns a function that runs PyTorch's own kernel for the router's op."""
    if router.overload is torch.ops.aten.convolution.default:
        return _cpu_convolution if router.is_cpu else _gpu_convolution
    keys = torch.DispatchKeySet(getattr(DispatchKey, key))
    return functools.partial(torch.library.get_kernel(router.overload, key).call_boxed, keys)


# ATen's `convolution` only adds four settings and calls `_convolution`. Doing that here takes half as long as
# calling the original kernel, for which the lists among the arguments must be boxed.
def _cpu_convolution(*args: Any) -> Tensor:
    return torch._convolution(*args, False, False, True, False)  # type: ignore[call-overload]


def _gpu_convolution(*args: Any) -> Tensor:
    deterministic = cudnn_deterministic() or torch.are_deterministic_algorithms_enabled()
    tf32 = fp32_precision("cuda", "conv") == "tf32"
    settings = cudnn_benchmark(), deterministic, cudnn_enabled(), tf32
    return torch._convolution(*args, *settings)  # type: ignore[call-overload]


def _routing_kernel(router: Router, original: Kernel, around: Around | None) -> Kernel:
    """Returns the kernel that finds a call's route, and runs the winner or else the original kernel.

    Every call of the op runs this kernel, so it avoids function calls and attribute lookups where it can.
    """
    routes_for, key_arg_index = router.routes.get, router.key_arg_index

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
                route = router.add_route(routes, args, kwargs, original)
                substitute, saved_us, tensors = route.substitute, route.saved_us, route.tensors_of(args)
                if around and substitute:
                    substitute.leave_checks_to_caller(tensors)
            if substitute is not None and not substitute.failure:
                if around and not is_capturing_graph():
                    default = functools.partial(original, *args, **kwargs)
                    result = around(route, functools.partial(substitute, *tensors), default)
                else:
                    result = substitute(*tensors)
                if (
                    substitute.failure
                ):  # The winner has just failed its check, so the default gave this result.
                    router.misses += 1
                else:
                    router.hits += 1
                    router.saved_us += saved_us
                return result
        router.misses += 1
        return original(*args, **kwargs)

    return kernel


def _autograd_kernel(router: Router, routing: Kernel, original: Kernel, key: str) -> Kernel:
    """Returns the kernel for the autograd key, which routes only the calls that need no gradient.

    At this key a winner would also replace the backward pass, which was not timed.
    """
    is_plain_by_keys: dict[int, bool] = {}

    def is_plain(keyset: Any) -> bool:
        """Returns whether the call involves no sparse tensor, subclass, mode or transform."""
        for name in (f"Autograd{key}", "ADInplaceOrView", "BackendSelect"):
            keyset = keyset.remove(getattr(DispatchKey, name))
        return keyset.highestPriorityTypeId() == getattr(DispatchKey, key)

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        if not (thread.is_in_winner or (torch.is_grad_enabled() and any_requires_grad(*args))):
            if (keys := keyset.raw_repr()) not in is_plain_by_keys:
                is_plain_by_keys[keys] = is_plain(keyset)
            if is_plain_by_keys[keys]:
                return routing(*args, **kwargs)
        router.misses += not thread.is_in_winner
        return original(keyset, *args, **kwargs)

    return kernel
