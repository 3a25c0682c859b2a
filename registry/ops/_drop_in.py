"""Helpers for drop-in implementations.

A drop-in takes and returns the default's tensors, so conversions are timed.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from registry import torch_internals
from registry.blas import BlasCall
from registry.dtypes import HALVES
from registry.errors import Unsupported
from registry.implementation_record import Narrowing, Space
from registry.implementations import implementation
from registry.target import Target
from registry.tensors import Tensor, TensorSpec
from registry.vendor_search import TUNABLEOP, VendorSearch

AUTO, ONEDNN, GIVEN = "auto", "onednn", "given"
CHANNELS_LAST, CHANNELS_FIRST = "channels_last", "channels_first"
LAYOUTS = (GIVEN, CHANNELS_LAST, CHANNELS_FIRST)
UPCASTS = (False, True)
Function = Callable[..., Any]

_switching = threading.RLock()
# The knob's value, and torch's name for that library.
_LIBRARIES = {
    "cuda": {"cublas": "cublas", "cublaslt": "cublaslt"},
    "rocm": {"rocblas": "cublas", "hipblaslt": "cublaslt", "ck": "ck"},
}
BLAS_KERNELS = (TUNABLEOP, *_LIBRARIES["cuda"], *_LIBRARIES["rocm"])


def register(op: str, narrow: Narrowing, **knobs: Sequence[Any]) -> Callable[[Function], Function]:
    """Returns the decorator that registers an op's drop-in. Every drop-in also gets the knob `upcast`."""
    space = {**knobs, "upcast": UPCASTS}
    return implementation(op, name="drop_in", level=0, space=space, narrow=narrow, drop_in=True)


def upcasts(dtype: str, target: Target) -> tuple[bool, ...]:
    """Returns the values of `upcast` that are worth trying. Only 16-bit floats on a CPU are upcast."""
    return UPCASTS if target.kind == "cpu" and dtype in HALVES else (False,)


def unless_empty(space: Space) -> Space | None:
    """Returns the space, or None if it holds only the default config."""
    return space if any(len(values) > 1 for values in space.values()) else None


def refuse_the_default(kernel: str, layout: str, upcast: bool) -> None:
    """Raises `Unsupported` if every knob is at its default, since that repeats the implementation `torch`."""
    if (kernel, layout, upcast) == (AUTO, GIVEN, False):
        raise Unsupported("with no knob moved, this is the implementation torch")


def onednn_has(dtype: str) -> bool:
    """Returns whether oneDNN has kernels for this dtype on this CPU."""
    import torch

    name = HALVES.get(dtype)
    has_onednn = torch.backends.mkldnn.is_available()
    return has_onednn and (not name or getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


def require_onednn(dtype: str) -> None:
    """Raises `Unsupported` unless oneDNN has kernels for this dtype on this CPU."""
    if not onednn_has(dtype):
        raise Unsupported(f"oneDNN has no {dtype} kernels on this CPU")


def onednn_linear(dtype: str) -> Callable[..., Tensor]:
    """Returns oneDNN's function for `x @ w.T + bias`. PyTorch itself gives a float32 product to its BLAS."""
    import torch

    require_onednn(dtype)
    linear = torch.ops.mkldnn._linear_pointwise.default
    return lambda x, w, bias=None: linear(x, w, bias, "none", [], "")


def widened(spec: TensorSpec) -> TensorSpec:
    """Returns the spec of a half-precision input as float32, in whichever layout `Tensor.to` gives it."""
    return replace(spec, dtype="float32", any_layout=True) if spec.dtype in HALVES else spec


def converting(
    function: Function,
    given: Sequence[TensorSpec],
    wanted: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
) -> Function:
    """Turns a function of the `wanted` inputs into one of the `given` ones, which returns the `outputs`."""
    inward = [_conversion(new) if new != old else None for old, new in zip(given, wanted, strict=True)]
    outward = [_conversion(spec) for spec in outputs]

    def converted(*inputs: Tensor) -> Any:
        arguments = [tensor if to is None else to(tensor) for to, tensor in zip(inward, inputs, strict=True)]
        result = function(*arguments)
        if isinstance(result, tuple):
            return tuple([to(output) for to, output in zip(outward, result, strict=True)])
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
    """A Switch holds the getter and setter of a global torch setting, and the value that a kernel needs."""

    get: Callable[[], Any]
    put: Callable[[Any], Any]
    value: Any


def torch_switch(name: str, value: bool) -> Switch:
    """Returns the switch that gives one of torch's private settings this value."""
    return Switch(*torch_internals.switch(name), value)


def switched(function: Function, switches: Sequence[Switch]) -> Function:
    """Wraps a function so that the switches are set during every call.

    It is for kernels that torch offers no other way to choose.
    """

    def call(*inputs: Tensor) -> Any:
        with _switching:  # Otherwise one thread could undo what another has just set.
            before = [get() for get, _, _ in switches]
            try:
                for _, put, value in switches:
                    put(value)
                return function(*inputs)
            finally:
                for (_, put, _), value in zip(switches, before, strict=True):
                    put(value)

    return call


def blas_kernels(target: Target) -> tuple[str, ...]:
    """Returns the values of the knob `kernel` for a matrix product on this GPU."""
    return (TUNABLEOP, *_LIBRARIES[target.kind])


def with_blas(kernel: str, function: Function, call: BlasCall, target: Target) -> Function:
    """Runs a GPU's matrix product through TunableOp's search, or through another BLAS library."""
    import torch

    if kernel == TUNABLEOP:
        return _through_tunableop(function, call, target)
    prefer = torch.backends.cuda.preferred_blas_library
    before = prefer()
    try:
        prefer(_LIBRARIES[target.kind][kernel])
        library = prefer()
    except RuntimeError as error:
        raise Unsupported(str(error).partition("\n")[0]) from None
    finally:
        prefer(before)
    if library == before:
        raise Unsupported(f"{kernel} is what PyTorch uses here anyway")
    return switched(function, [Switch(prefer, prefer, library)])


def _through_tunableop(function: Function, call: BlasCall, target: Target) -> VendorSearch:
    import torch

    tunable = torch.cuda.tunable
    if target.kind == "cuda" and not hasattr(tunable, "set_cublaslt_requested_algo_count"):
        raise Unsupported("TunableOp has kernels to choose from on NVIDIA GPUs only from torch 2.14")
    if tunable.is_enabled():
        raise Unsupported(
            "TunableOp is on already, as with PYTORCH_TUNABLEOP_ENABLED=1, so it is the default"
        )
    enabled = Switch(tunable.is_enabled, tunable.enable, True)
    searching, replaying = (
        switched(function, [enabled, Switch(tunable.tuning_is_enabled, tunable.tuning_enable, tunes)])
        for tunes in (True, False)
    )
    backends: Any = torch.backends
    problem = call.tunableop_problem(tf32=backends.cuda.matmul.fp32_precision == "tf32")
    return VendorSearch(TUNABLEOP, searching, replaying, problem)
