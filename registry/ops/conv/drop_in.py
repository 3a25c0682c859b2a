"""Other ways for eager PyTorch to compute a convolution: another kernel, memory format or arithmetic type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from registry.errors import Unsupported
from registry.implementations import Space, implementation
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, CHANNELS_FIRST, CHANNELS_LAST, GIVEN
from registry.ops.conv import eager, pointwise
from registry.ops.conv.signature import Conv
from registry.target import Target
from registry.tensors import logical_layout
from registry.vendor_search import CUDNN, MIOPEN, VendorSearch

if TYPE_CHECKING:
    from torch import Tensor

ONEDNN, NNPACK, NATIVE, SEARCH, GEMM = "onednn", "nnpack", "native", "search", "gemm"


def _laid_out(conv: Conv, layout: str) -> Conv:
    if layout == GIVEN:
        return conv
    first = logical_layout(len(conv.size) + 2)
    word = first if layout == CHANNELS_FIRST else f"N{first[2:]}C"
    return replace(conv, in_layout=word, filter_layout=word, out_layout=word)


def _narrow(conv: Conv, target: Target) -> Space | None:
    if conv.dtype not in shared.FLOATS or conv.direction == "bias" or conv.vector_length != 1 or conv.casts:
        return None
    rank, is_forward = len(conv.size), conv.direction == "fwd"
    kernels = [AUTO, *[GEMM] * pointwise.suits(conv)]
    if target.kind != "cpu":
        kernels += [NATIVE, SEARCH]
    elif not is_forward:
        kernels += [NATIVE]
    elif not conv.transposed and rank > 1:
        is_plain = conv.dilation == (1, 1) and conv.groups == 1
        is_winograds = is_plain and (conv.filter, conv.stride) == ((3, 3), (1, 1)) and max(conv.padding) < 3
        kernels += [ONEDNN, *[NATIVE] * is_plain, *[NNPACK] * is_winograds]
    others = [each for each in (CHANNELS_LAST, CHANNELS_FIRST) if rank > 1 and _laid_out(conv, each) != conv]
    return shared.unless_empty(
        {"kernel": kernels, "layout": (GIVEN, *others), "upcast": shared.upcasts(conv.dtype, target)}
    )


@implementation(
    "conv",
    name=shared.NAME,
    level=shared.LEVEL,
    space={
        "kernel": (AUTO, ONEDNN, NNPACK, NATIVE, SEARCH, GEMM),
        "layout": shared.LAYOUTS,
        "upcast": shared.UPCASTS,
    },
    narrow=_narrow,
    drop_in=True,
)
def build(conv: Conv, target: Target, kernel: str, layout: str, upcast: bool) -> Callable[..., Any]:
    shared.refuse_the_default(kernel, layout, upcast)
    inner = replace(_laid_out(conv, layout), dtype="float32" if upcast else conv.dtype)

    def converting(function: Callable[..., Any]) -> Callable[..., Any]:
        return shared.converting(function, conv.inputs(), inner.inputs(), conv.outputs())

    if kernel == GEMM:
        return converting(pointwise.as_product(inner))
    if target.kind == "cpu" and conv.direction == "fwd" and kernel != AUTO:
        return converting(_cpu_forward(inner, kernel))
    plain = converting(eager.build(inner, target) if conv.direction != "fwd" else _forward(inner))
    if kernel == NATIVE:
        library = "_set_mkldnn_enabled" if target.kind == "cpu" else "_set_cudnn_enabled"
        return shared.switched(plain, [shared.torch_switch(library, False)])
    if kernel == SEARCH:
        searching = shared.switched(plain, [shared.torch_switch("_set_cudnn_benchmark", True)])
        # MIOpen finds what it searched for in its databases. cuDNN must search in each process.
        return VendorSearch(
            *((MIOPEN, searching, plain) if target.kind == "rocm" else (CUDNN, searching, searching))
        )
    return plain


def _forward(conv: Conv) -> Callable[..., Tensor]:
    """The output stays in the layout that torch gives it, so it is converted at most once."""
    import torch

    geometry = (conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)
    return lambda x, w, bias=None: torch.convolution(x, w, bias, *geometry)


def _cpu_forward(conv: Conv, kernel: str) -> Callable[..., Tensor]:
    """Calls what lies below `torch.convolution`, where a choice is an argument and not a global switch."""
    import torch

    stride, padding, dilation = conv.stride, conv.padding, conv.dilation
    if kernel == ONEDNN:
        shared.require_onednn(conv.dtype)
        return lambda x, w, bias=None: torch.mkldnn_convolution(
            x, w, bias, padding, stride, dilation, conv.groups
        )
    if kernel == NNPACK:
        if (
            conv != _laid_out(conv, CHANNELS_FIRST)
            or conv.dtype != "float32"
            or not torch._nnpack_available()
        ):
            raise Unsupported("NNPACK needs float32, channels first, and a build of torch that has it")
        return lambda x, w, bias=None: torch._nnpack_spatial_convolution(x, w, bias, padding, stride)
    unfolding = torch._C._nn.thnn_conv2d  # type: ignore[attr-defined]
    return lambda x, w, bias=None: unfolding(x, w, conv.filter, bias, stride, padding)
