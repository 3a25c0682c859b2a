"""int8 convolution with int32 results. PyTorch has no such kernel, but it has that matrix product."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from registry.ops._common import cpu_int8_product
from registry.ops.conv.signature import Conv
from registry.target import Target

if TYPE_CHECKING:
    from torch import Tensor


def int8_forward(conv: Conv, target: Target) -> Callable[..., Tensor]:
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
            product(
                patches.flatten(1 + rank).flatten(0, rank).contiguous(), filters.flatten(1).contiguous().t()
            )
            for patches, filters in by_group
        ]
        y = parts[0] if conv.groups == 1 else torch.cat(parts, dim=1)
        if bias is not None:
            y = y + bias
        return arrange(y.view(conv.batch, *conv.out_size, conv.out_channels).movedim(-1, 1))

    return forward


def _as_plain_convolution(conv: Conv, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    """The padded input and the filters. A transposed convolution is a plain one over a spread-out input."""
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
    """cuBLASLt wants more than 16 rows, and the other two sizes in multiples of 8."""
    import torch
    from torch.nn.functional import pad

    (rows, inner), columns = a.shape, b.shape[1]
    if rows > 16 and inner % 8 == 0 and columns % 8 == 0:
        return torch._int_mm(a, b)
    a = pad(a, (0, -inner % 8, 0, max(32 - rows, 0)))
    b = pad(b.t(), (0, -inner % 8, 0, -columns % 8)).t()
    return torch._int_mm(a, b)[:rows, :columns]
