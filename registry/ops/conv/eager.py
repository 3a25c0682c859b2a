"""Convolution through PyTorch's own kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from registry.errors import Unsupported
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops._drop_in import onednn_has
from registry.ops.conv.int8 import int8_forward
from registry.ops.conv.signature import Conv
from registry.target import Target
from registry.tensors import layout_strides

if TYPE_CHECKING:
    from torch import Tensor


@implementation("conv", name="torch", level=BUILT_IN_LEVEL)
def build(conv: Conv, target: Target) -> Callable[..., Any]:
    import torch

    _refuse_what_torch_lacks(conv)
    if conv.dtype == "int8":
        return int8_forward(conv, target)
    if target.kind == "cpu" and _cpu_would_sum_in_16_bits(conv):
        return _through_float32(conv, target)
    arrange = conv.outputs()[0].arrange
    geometry = (conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)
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
    if (
        conv.dtype == "float32"
        or conv.direction == "bias"
        or (conv.direction == "fwd" and not conv.transposed)
    ):
        return False
    return not onednn_has(conv.dtype)


def _through_float32(conv: Conv, target: Target) -> Callable[..., Any]:
    wide = build(replace(conv, dtype="float32"), target)

    def function(*inputs: Tensor) -> Any:
        result, dtype = wide(*[tensor.float() for tensor in inputs]), inputs[0].dtype
        return tuple(each.to(dtype) for each in result) if isinstance(result, tuple) else result.to(dtype)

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
