"""Other ways for eager PyTorch to compute a convolution: another kernel, memory format or arithmetic type.

The knob `kernel` chooses among these:

- `gemm` computes a 1x1 convolution as a matrix product.
- `onednn` calls oneDNN, where PyTorch might use its BLAS.
- `nnpack` is NNPACK's Winograd kernel, for 3x3 filters of stride 1.
- `native` is PyTorch's own kernel, without oneDNN, cuDNN or MIOpen.
- `search` is cuDNN's or MIOpen's search.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry import torch_internals
from registry.dtypes import COMMON_FLOATS
from registry.errors import Unsupported
from registry.implementation_record import Space
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, CHANNELS_FIRST, CHANNELS_LAST, GIVEN, ONEDNN
from registry.ops.conv import eager
from registry.ops.conv.signature import Conv
from registry.target import Target
from registry.tensors import Tensor, logical_layout
from registry.vendor_search import CUDNN, MIOPEN, VendorSearch

NNPACK, NATIVE, SEARCH, GEMM = "nnpack", "native", "search", "gemm"


def _laid_out(conv: Conv, layout: str) -> Conv:
    if layout == GIVEN:
        return conv
    first = logical_layout(len(conv.size) + 2)
    word = first if layout == CHANNELS_FIRST else f"N{first[2:]}C"
    return replace(conv, in_layout=word, filter_layout=word, out_layout=word)


def _narrow(conv: Conv, target: Target) -> Space | None:
    if conv.dtype not in COMMON_FLOATS or conv.direction == "bias" or conv.vector_length != 1 or conv.casts:
        return None
    rank, is_forward = len(conv.size), conv.direction == "fwd"
    kernels = [AUTO, GEMM] if _is_product(conv) else [AUTO]
    if target.kind != "cpu":
        kernels += [NATIVE, SEARCH]
    elif not is_forward:
        kernels += [NATIVE]
    elif not conv.transposed and rank > 1:
        is_plain = conv.dilation == (1, 1) and conv.groups == 1
        fits_winograd = is_plain and (conv.filter, conv.stride) == ((3, 3), (1, 1)) and max(conv.padding) < 3
        kernels.append(ONEDNN)
        if is_plain:
            kernels.append(NATIVE)
        if fits_winograd:
            kernels.append(NNPACK)
    others = [
        layout for layout in (CHANNELS_LAST, CHANNELS_FIRST) if rank > 1 and _laid_out(conv, layout) != conv
    ]
    upcasts = shared.upcasts(conv.dtype, target)
    return shared.unless_empty({"kernel": kernels, "layout": (GIVEN, *others), "upcast": upcasts})


@shared.register("conv", _narrow, kernel=(AUTO, ONEDNN, NNPACK, NATIVE, SEARCH, GEMM), layout=shared.LAYOUTS)
def build(conv: Conv, target: Target, kernel: str, layout: str, upcast: bool) -> Callable[..., Any]:
    """Returns a function that computes the convolution with this kernel, memory format and arithmetic type."""
    shared.refuse_the_default(kernel, layout, upcast)
    inner = replace(_laid_out(conv, layout), dtype="float32" if upcast else conv.dtype)

    def converting(function: Callable[..., Any]) -> Callable[..., Any]:
        return shared.converting(function, conv.inputs(), inner.inputs(), conv.outputs())

    if kernel == GEMM:
        return converting(_as_product(inner))
    if target.kind == "cpu" and conv.direction == "fwd" and kernel != AUTO:
        return converting(_cpu_forward(inner, kernel))
    plain = converting(eager.build(inner, target) if conv.direction != "fwd" else _forward(inner))
    if kernel == NATIVE:
        library = "mkldnn_enabled" if target.kind == "cpu" else "cudnn_enabled"
        return shared.switched(plain, [shared.torch_switch(library, False)])
    if kernel == SEARCH:
        searching = shared.switched(plain, [shared.torch_switch("cudnn_benchmark", True)])
        # MIOpen finds what it searched for in its databases. cuDNN must search in each process.
        library, replaying = (MIOPEN, plain) if target.kind == "rocm" else (CUDNN, searching)
        return VendorSearch(library, searching, replaying)
    return plain


def _forward(conv: Conv) -> Callable[..., Tensor]:
    """Returns a forward pass whose output keeps torch's layout, so that it is converted at most once."""
    import torch

    geometry = conv.geometry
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
        fits = conv == _laid_out(conv, CHANNELS_FIRST) and conv.dtype == "float32"
        if not (fits and torch_internals.has_nnpack()):
            raise Unsupported("NNPACK needs float32, channels first, and a build of torch that has it")
        return lambda x, w, bias=None: torch._nnpack_spatial_convolution(x, w, bias, padding, stride)
    unfolding = torch_internals.unfolding_conv2d
    return lambda x, w, bias=None: unfolding(x, w, conv.filter, bias, stride, padding)


def _is_product(conv: Conv) -> bool:
    """Returns whether the filter has one tap, so that the convolution is a matrix product."""
    is_plain = max(conv.filter) == 1 and not any(conv.padding) and conv.groups == 1 and not conv.transposed
    return is_plain and (conv.direction != "bwd" or max(conv.stride) == 1)


def _as_product(conv: Conv) -> Callable[..., Any]:
    """Returns the convolution as a matrix product. Its outputs come in whichever layout needs no copy."""
    strided: Any = (..., *(slice(None, None, stride) for stride in conv.stride))
    if conv.direction == "fwd":
        mix = _mixing(conv.in_layout)
        return lambda x, w, bias=None: mix(x[strided], w.flatten(1), bias)
    mix = _mixing(conv.out_layout)

    def gradient(dy: Tensor, operand: Tensor) -> Any:
        if conv.direction == "bwd":
            main = mix(dy, operand.flatten(1).T, None)
        else:
            rows = operand[strided].transpose(0, 1).flatten(1)
            main = (dy.transpose(0, 1).flatten(1) @ rows.T).view(conv.w_shape)
        return (main, dy.sum((0, *range(2, dy.dim())))) if conv.bias else main

    return gradient


def _mixing(layout: str) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    """Returns a function of `(images, matrix, bias)` that multiplies every pixel's channels by the matrix."""
    import torch

    def by_pixel(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        pixels = x.movedim(1, -1)
        y = torch.nn.functional.linear(pixels.flatten(0, -2), matrix, bias)
        return y.view(*pixels.shape[:-1], -1).movedim(-1, 1)

    def by_image(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        operands = matrix.expand(len(x), -1, -1), x.flatten(2)
        y = torch.bmm(*operands) if bias is None else torch.baddbmm(bias[:, None], *operands)
        return y.unflatten(2, x.shape[2:])

    return by_pixel if layout.endswith("C") else by_image
