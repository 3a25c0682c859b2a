"""What the drop-in implementations share. They take and return the default's tensors, so conversions are timed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from registry.errors import Unsupported
from registry.implementations import Space
from registry.target import Target
from registry.tensors import TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

NAME, LEVEL = "drop_in", 0
AUTO, GIVEN = "auto", "given"
CHANNELS_LAST, CHANNELS_FIRST = "channels_last", "channels_first"
LAYOUTS = (GIVEN, CHANNELS_LAST, CHANNELS_FIRST)
UPCASTS = (False, True)
FLOATS = ("float32", "float16", "bfloat16")

_ONEDNN_HALVES = {"float16": "fp16", "bfloat16": "bf16"}
_switching = threading.RLock()


def upcasts(dtype: str, target: Target) -> tuple[bool, ...]:
    return UPCASTS if target.kind == "cpu" and dtype in _ONEDNN_HALVES else (False,)


def unless_empty(space: Space) -> Space | None:
    """None if all that the space holds is the default."""
    return space if any(len(values) > 1 for values in space.values()) else None


def refuse_the_default(kernel: str, layout: str, upcast: bool) -> None:
    if (kernel, layout, upcast) == (AUTO, GIVEN, False):
        raise Unsupported("with no knob moved, this is the implementation torch")


def onednn_has(dtype: str) -> bool:
    import torch

    name = _ONEDNN_HALVES.get(dtype)
    has_onednn = torch.backends.mkldnn.is_available()
    return has_onednn and (not name or getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


def require_onednn(dtype: str) -> None:
    if not onednn_has(dtype):
        raise Unsupported(f"oneDNN has no {dtype} kernels on this CPU")


def onednn_linear(dtype: str) -> Callable[..., Tensor]:
    """`(x, w[, bias])` to `x @ w.T + bias`. PyTorch itself gives a float32 product to its BLAS."""
    import torch

    require_onednn(dtype)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda x, w, bias=None: linear(x, w, bias, "none", [], "")


def widened(spec: TensorSpec) -> TensorSpec:
    """A half-precision input as float32, in whichever layout `Tensor.to` gives it."""
    return replace(spec, dtype="float32", any_layout=True) if spec.dtype in _ONEDNN_HALVES else spec


def converting(
    function: Callable[..., Any],
    given: Sequence[TensorSpec],
    wanted: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
) -> Callable[..., Any]:
    """Turns a function of the `wanted` inputs into one of the `given` ones, which returns the `outputs`."""
    inward = [_conversion(new) if new != old else None for old, new in zip(given, wanted, strict=True)]
    outward = [_conversion(spec) for spec in outputs]

    def converted(*inputs: Tensor) -> Any:
        result = function(
            *[each if to is None else to(each) for to, each in zip(inward, inputs, strict=True)]
        )
        if isinstance(result, tuple):
            return tuple([to(each) for to, each in zip(outward, result, strict=True)])
        return outward[0](result)

    return converted


def _conversion(spec: TensorSpec) -> Callable[[Tensor], Tensor]:
    import torch

    dtype = getattr(torch, spec.dtype)
    if spec.any_layout:
        return lambda tensor: tensor.to(dtype)

    def convert(tensor: Tensor) -> Tensor:
        if tensor.dtype is dtype:
            return spec.arrange(tensor)
        return tensor.new_empty_strided(spec.shape, spec.strides, dtype=dtype).copy_(tensor)

    return convert


class Switch(NamedTuple):
    """One of torch's global settings, and the value that a kernel needs."""

    get: Callable[[], Any]
    put: Callable[[Any], Any]
    value: Any


def torch_switch(setter: str, value: bool) -> Switch:
    """By its setter's name in `torch._C`. The public context managers take longer than a small op."""
    import torch

    kernel = setter.removeprefix("_set_sdp_use_")
    getter = setter.replace("_set", "_get") if kernel == setter else f"_get_{kernel}_sdp_enabled"
    return Switch(getattr(torch._C, getter), getattr(torch._C, setter), value)


def switched(function: Callable[..., Any], switches: Sequence[Switch]) -> Callable[..., Any]:
    """Moves the switches for each call, where torch has no other way to name a kernel."""

    def call(*inputs: Tensor) -> Any:
        with _switching:  # or one thread would put back what another had just set
            before = [get() for get, _, _ in switches]
            try:
                for _, put, value in switches:
                    put(value)
                return function(*inputs)
            finally:
                for (_, put, _), value in zip(switches, before, strict=True):
                    put(value)

    return call
