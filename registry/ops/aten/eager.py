"""An ATen op through PyTorch's dispatcher, and its drop-ins: another kernel, memory format or arithmetic type."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry import torch_internals
from registry.dtypes import COMMON_FLOATS
from registry.errors import Unsupported
from registry.implementation_record import Space
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, CHANNELS_FIRST, CHANNELS_LAST, GIVEN, ONEDNN
from registry.ops.aten.invocation import invocation
from registry.ops.aten.products import blas_call
from registry.ops.aten.signature import Aten
from registry.target import Target
from registry.tensors import Tensor, TensorSpec, dense_strides, layout_strides

MATH = "math"
_ATTENTION = "aten::scaled_dot_product_attention"
_ATTENTION_KERNELS = ("flash", "mem_efficient", "cudnn", MATH)
# A GPU build says the last: its search falls through to the kernel that is kept for out-of-tree devices.
_ATTENTION_REFUSALS = ("No available kernel", "No viable backend", "Invalid backend")
_KERNELS = (AUTO, ONEDNN, *_ATTENTION_KERNELS, *shared.BLAS_KERNELS)
_WORDS = {CHANNELS_FIRST: "NCHW", CHANNELS_LAST: "NHWC"}


@implementation("aten::", name="torch", level=BUILT_IN_LEVEL)
def build(case: Aten, target: Target) -> Callable[..., Any]:
    """Returns a function that makes the call through PyTorch's dispatcher."""
    call = case.analysis
    dispatch_key = "CPU" if target.kind == "cpu" else "CUDA"
    if not torch_internals.has_computed_kernel(call.overload.function.name(), dispatch_key):
        raise Unsupported(f"PyTorch has no {target.kind} kernel for {case.op}")
    return invocation(call.overload, call.arguments, call.kept, call.updated)


def _narrow(case: Aten, target: Target) -> Space | None:
    is_cpu, kernels = target.kind == "cpu", [AUTO]
    if case.op == _ATTENTION:
        kernels += [MATH] if is_cpu else _ATTENTION_KERNELS
    elif is_cpu and _is_linear(case):
        kernels += [ONEDNN]
    elif not is_cpu and blas_call(case):
        kernels += shared.blas_kernels(target)
    given = _image_layout(case)
    space: Space = {
        "kernel": kernels,
        "layout": (GIVEN, *(layout for layout in _WORDS if given and layout != given)),
        "upcast": shared.upcasts(case.dtype, target) if case.multiplies else (False,),
    }
    return shared.unless_empty(space)


@shared.register("aten::", _narrow, kernel=_KERNELS, layout=shared.LAYOUTS)
def build_drop_in(case: Aten, target: Target, kernel: str, layout: str, upcast: bool) -> Callable[..., Any]:
    """Returns a function that makes the call with another kernel, memory format or arithmetic type."""
    shared.refuse_the_default(kernel, layout, upcast)
    function, wanted, outputs = build(case, target), list(case.inputs()), list(case.outputs())
    if kernel in shared.BLAS_KERNELS and (call := blas_call(case)):
        return shared.with_blas(kernel, function, call, target)
    if kernel == ONEDNN:
        function = _through_onednn(case, "float32" if upcast else case.dtype)
    elif kernel != AUTO:
        function = _attending_with(kernel, function)
    if upcast:
        wanted = list(map(shared.widened, wanted))
    if layout != GIVEN:
        wanted = [_as_image(spec, layout) for spec in wanted]
        outputs = [_as_image(spec, _image_layout(case) or "") for spec in outputs]
    if case.op == _ATTENTION:
        outputs = [_ordered_as(outputs[0], case.inputs()[0])]
    return shared.converting(function, case.inputs(), wanted, outputs)


def _is_linear(case: Aten) -> bool:
    """Returns whether the call is `x @ w`, with at most a vector added."""
    arguments, shapes = case.analysis.arguments, [spec.shape for spec in case.inputs()]
    if case.dtype not in COMMON_FLOATS or case.op not in ("aten::mm", "aten::addmm", "aten::linear"):
        return False
    (x, w), biases = (shapes[1:], shapes[:1]) if case.op == "aten::addmm" else (shapes[:2], shapes[2:])
    is_unscaled = arguments.get("alpha", 1) == arguments.get("beta", 1) == 1
    return is_unscaled and len(x) >= len(w) == 2 and biases in ([], [case.output_shape[-1:]])


def _through_onednn(case: Aten, dtype: str) -> Callable[..., Any]:
    linear = shared.onednn_linear(dtype)
    calls: dict[str, Callable[..., Any]] = {
        "aten::mm": lambda x, w: linear(x, w.T),
        "aten::addmm": lambda bias, x, w: linear(x, w.T, bias),
        "aten::linear": linear,
    }
    return calls[case.op]


def _attending_with(kernel: str, function: Callable[..., Any]) -> Callable[..., Any]:
    switches = [shared.torch_switch(f"sdp_use_{name}", name == kernel) for name in _ATTENTION_KERNELS]
    alone = shared.switched(function, switches)

    def attend(*inputs: Tensor) -> Any:
        try:
            return alone(*inputs)
        except RuntimeError as error:
            if any(refusal in str(error) for refusal in _ATTENTION_REFUSALS):
                raise Unsupported(f"PyTorch's {kernel} attention does not take this case") from None
            raise

    return attend


def _ordered_as(output: TensorSpec, query: TensorSpec) -> TensorSpec:
    """Returns the output in the query's dimension order, as torch's fused kernels leave it.

    Joining the heads afterwards then needs no copy.
    """
    order = sorted(range(len(query.shape)), key=lambda axis: -query.strides[axis])
    return replace(output, strides=dense_strides(output.shape, order), any_layout=False)


def _image_layout(case: Aten) -> str | None:
    """Returns the memory format of the images that a call pools or resizes. Its outputs have the same format."""
    if not any(word in case.op for word in ("pool", "upsample")):
        return None
    inputs = case.inputs()
    image = next((spec for spec in inputs if spec.name in ("self", "input")), inputs[0])
    if len(image.shape) != 4 or len(case.output_shape) != 4:
        return None
    fitting = [layout for layout, word in _WORDS.items() if image.has_layout(word)]
    return fitting[0] if len(fitting) == 1 else None


def _as_image(spec: TensorSpec, layout: str) -> TensorSpec:
    return replace(spec, strides=layout_strides(spec.shape, _WORDS[layout]), any_layout=False)
