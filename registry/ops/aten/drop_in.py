"""Other ways for eager PyTorch to make an ATen call: another kernel, memory format or arithmetic type."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from registry.blas import BlasCall
from registry.errors import Unsupported
from registry.implementations import Space, implementation
from registry.ops import _blas_choices as blas
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, CHANNELS_FIRST, CHANNELS_LAST, GIVEN
from registry.ops.aten import eager
from registry.ops.aten.signature import Aten
from registry.target import Target
from registry.tensors import TensorSpec, dense_strides, layout_strides

if TYPE_CHECKING:
    from torch import Tensor

ONEDNN, MATH = "onednn", "math"
_ATTENTION = "aten::scaled_dot_product_attention"
_ATTENTION_KERNELS = ("flash", "mem_efficient", "cudnn", MATH)
_WORDS = {CHANNELS_FIRST: "NCHW", CHANNELS_LAST: "NHWC"}


def _narrow(case: Aten, target: Target) -> Space | None:
    is_cpu, kernels = target.kind == "cpu", [AUTO]
    if case.op == _ATTENTION:
        kernels += [MATH] if is_cpu else _ATTENTION_KERNELS
    elif is_cpu and _is_linear(case):
        kernels += [ONEDNN]
    elif not is_cpu and blas_call(case):
        kernels += blas.kernels_for(target)
    given = _image_layout(case)
    space: Space = {
        "kernel": kernels,
        "layout": (GIVEN, *(each for each in _WORDS if given and each != given)),
        "upcast": shared.upcasts(case.dtype, target) if case.multiplies else (False,),
    }
    return shared.unless_empty(space)


@implementation(
    "aten::",
    name=shared.NAME,
    level=shared.LEVEL,
    space={
        "kernel": (AUTO, ONEDNN, *_ATTENTION_KERNELS, *blas.KERNELS),
        "layout": shared.LAYOUTS,
        "upcast": shared.UPCASTS,
    },
    narrow=_narrow,
    drop_in=True,
)
def build(case: Aten, target: Target, kernel: str, layout: str, upcast: bool) -> Callable[..., Any]:
    shared.refuse_the_default(kernel, layout, upcast)
    function, wanted, outputs = eager.build(case, target), list(case.inputs()), list(case.outputs())
    if kernel in blas.KERNELS and (call := blas_call(case)):
        return blas.through(kernel, function, call, target)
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


def blas_call(case: Aten) -> BlasCall | None:
    """None for a call that is not one product of two matrices, or of two batches of them."""
    if case.dtype not in blas.DTYPES or case.outputs()[0].dtype != case.dtype:
        return None
    inputs, shape = case.inputs(), case.output_shape
    if case.op in ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"):
        *addends, a, b = inputs
    elif (
        case.op == "aten::linear"
        and len(inputs[1].shape) == 2
        and inputs[0].has_strides(dense_strides(inputs[0].shape))
    ):
        shape = math.prod(shape[:-1]), shape[-1]
        a, b = TensorSpec("x", (shape[0], inputs[0].shape[-1]), case.dtype), inputs[1].transposed()
        addends = list(inputs[2:])
    else:
        return None
    has_bias = [each.shape for each in addends] == [shape[-1:]] and case.analysis.arguments.get(
        "beta", 1
    ) == 1
    return BlasCall.of(a, b, TensorSpec("y", shape, case.dtype), has_bias=has_bias)


def _is_linear(case: Aten) -> bool:
    """Whether the call is `x @ w`, with at most a vector added."""
    arguments, shapes = case.analysis.arguments, [spec.shape for spec in case.inputs()]
    if case.dtype not in shared.FLOATS or case.op not in ("aten::mm", "aten::addmm", "aten::linear"):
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
    alone = shared.switched(
        function, [shared.torch_switch(f"_set_sdp_use_{each}", each == kernel) for each in _ATTENTION_KERNELS]
    )

    def attend(*inputs: Tensor) -> Any:
        try:
            return alone(*inputs)
        except RuntimeError as error:
            if "No available kernel" in str(error) or "No viable backend" in str(error):
                raise Unsupported(f"PyTorch's {kernel} attention does not take this case") from None
            raise

    return attend


def _ordered_as(output: TensorSpec, query: TensorSpec) -> TensorSpec:
    """As torch's fused kernels leave it, so that joining the heads afterwards takes no copy."""
    order = sorted(range(len(query.shape)), key=lambda axis: -query.strides[axis])
    return replace(output, strides=dense_strides(output.shape, order), any_layout=False)


def _image_layout(case: Aten) -> str | None:
    """The memory format of the images that a call pools or resizes, which its outputs then have too."""
    if not any(word in case.op for word in ("pool", "upsample")):
        return None
    inputs = case.inputs()
    image = next((spec for spec in inputs if spec.name in ("self", "input")), inputs[0])
    if len(image.shape) != 4 or len(case.output_shape) != 4:
        return None
    fitting = [each for each, word in _WORDS.items() if image.has_strides(layout_strides(image.shape, word))]
    return fitting[0] if len(fitting) == 1 else None


def _as_image(spec: TensorSpec, layout: str) -> TensorSpec:
    return replace(spec, strides=layout_strides(spec.shape, _WORDS[layout]), any_layout=False)
