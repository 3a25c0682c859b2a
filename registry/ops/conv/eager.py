"""Convolution through PyTorch's own kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry.errors import Unsupported
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops._common import cpu_int8_product
from registry.ops._drop_in import onednn_has
from registry.ops.conv.signature import Conv
from registry.target import Target
from registry.tensors import Tensor, layout_strides


@implementation("conv", name="torch", level=BUILT_IN_LEVEL)
def build(conv: Conv, target: Target) -> Callable[..., Any]:
    """Returns a function that runs the case with PyTorch's convolution or its backward."""
    import torch

    _refuse_what_torch_lacks(conv)
    if conv.dtype == "int8":
        return _int8_forward(conv, target)
    if target.kind == "cpu" and _cpu_would_sum_in_16_bits(conv):
        return _through_float32(conv, target)
    arrange = conv.outputs()[0].arrange
    geometry = conv.geometry
    if conv.direction == "fwd":
        return lambda x, w, bias=None: arrange(torch.convolution(x, w, bias, *geometry))
    if conv.direction == "bias":
        return lambda dy: dy.sum((0, *range(2, dy.dim())))

    wants_input = conv.direction == "bwd"
    mask = (wants_input, not wants_input, conv.bias)
    bias_shape = (conv.out_channels,) if conv.bias else None
    absent_shape = conv.x_shape if wants_input else conv.w_shape
    absent_strides = layout_strides(absent_shape, conv.in_layout if wants_input else conv.filter_layout)
    backward = torch.ops.aten.convolution_backward.default

    def gradient(dy: Tensor, operand: Tensor) -> Any:
        # ATen takes the gradient's shape and memory format from a tensor that it never reads.
        # An expanded scalar would be copied to full size inside the timed call.
        absent = dy.new_empty_strided(absent_shape, absent_strides)
        x, w = (absent, operand) if wants_input else (operand, absent)
        dx, dw, dbias = backward(dy, x, w, bias_shape, *geometry, mask)
        main = arrange(dx if wants_input else dw)
        return (main, dbias) if conv.bias else main

    return gradient


def _cpu_would_sum_in_16_bits(conv: Conv) -> bool:
    """Where oneDNN lacks the dtype, ATen adds up overlapping taps, and the images of a batch, in 16 bits."""
    accumulates = conv.direction in ("bwd", "wrw") or (conv.direction == "fwd" and conv.transposed)
    return accumulates and conv.dtype != "float32" and not onednn_has(conv.dtype)


def _through_float32(conv: Conv, target: Target) -> Callable[..., Any]:
    wide = build(replace(conv, dtype="float32"), target)

    def function(*inputs: Tensor) -> Any:
        result, dtype = wide(*[tensor.float() for tensor in inputs]), inputs[0].dtype
        return tuple(output.to(dtype) for output in result) if isinstance(result, tuple) else result.to(dtype)

    return function


def _refuse_what_torch_lacks(conv: Conv) -> None:
    if conv.vector_length != 1:
        raise Unsupported("PyTorch has no channel-vectorised storage (-Z 1)")
    if conv.casts:
        raise Unsupported(f"PyTorch has no convolution that casts on the fly (--{conv.casts[0][0]})")
    if conv.dtype.startswith("float8"):
        raise Unsupported("PyTorch has no 8-bit floating-point convolution")
    if conv.dtype == "int8" and conv.direction != "fwd":
        raise Unsupported("int8 convolution has no backward pass")


def _int8_forward(conv: Conv, target: Target) -> Callable[..., Tensor]:
    """Returns an int8 convolution with int32 results. PyTorch has none, so this uses its int8 matrix product."""
    import torch

    arrange = conv.outputs()[0].arrange
    product = cpu_int8_product if target.kind == "cpu" else _aligned_product
    rank = len(conv.size)

    def forward(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
        x, w = _as_plain_convolution(conv, x, w)
        strides = (1,) * rank if conv.transposed else conv.stride
        for axis, (taps, stride, gap) in enumerate(zip(conv.filter, strides, conv.dilation, strict=True)):
            x = x.unfold(2 + axis, gap * (taps - 1) + 1, stride)[..., ::gap]
        windows = x.movedim(1, 1 + rank)  # batch, positions..., channels, taps...
        by_group = zip(windows.chunk(conv.groups, 1 + rank), w.chunk(conv.groups), strict=True)
        parts = [
            product(patches.flatten(1 + rank).flatten(0, rank).contiguous(), part.flatten(1).contiguous().t())
            for patches, part in by_group
        ]
        y = parts[0] if conv.groups == 1 else torch.cat(parts, dim=1)
        if bias is not None:
            y = y + bias
        return arrange(y.view(conv.batch, *conv.out_size, conv.out_channels).movedim(-1, 1))

    return forward


def _as_plain_convolution(conv: Conv, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the padded input and the filters. A transposed convolution is a plain one over a spread-out input."""
    from torch.nn.functional import pad

    edges = [(padding, padding) for padding in conv.padding]
    if conv.transposed:
        spread_size = [(size - 1) * stride + 1 for size, stride in zip(conv.size, conv.stride, strict=True)]
        spread = x.new_zeros((*x.shape[:2], *spread_size))
        spread[tuple(slice(None, None, stride) for stride in (1, 1, *conv.stride))] = x
        x = spread
        w = w.unflatten(0, (conv.groups, -1)).transpose(1, 2).flatten(0, 1).flip(tuple(range(2, w.dim())))
        axes = zip(conv.filter, conv.dilation, conv.padding, conv.output_padding, strict=True)
        edges = [(d * (f - 1) - p, d * (f - 1) - p + extra) for f, d, p, extra in axes]
    flat_edges = [edge for pair in reversed(edges) for edge in pair]
    return (pad(x, flat_edges) if any(flat_edges) else x), w


def _aligned_product(a: Tensor, b: Tensor) -> Tensor:
    """Pads an int8 product, because cuBLASLt needs more than 16 rows, and the other sizes in multiples of 8."""
    import torch
    from torch.nn.functional import pad

    (rows, inner), columns = a.shape, b.shape[1]
    if rows > 16 and inner % 8 == 0 and columns % 8 == 0:
        return torch._int_mm(a, b)
    a = pad(a, (0, -inner % 8, 0, max(32 - rows, 0)))
    b = pad(b.t(), (0, -inner % 8, 0, -columns % 8)).t()
    return torch._int_mm(a, b)[:rows, :columns]
