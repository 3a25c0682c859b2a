"""Convolution in float64."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from registry.ops.conv.signature import Conv

if TYPE_CHECKING:
    from torch import Tensor

# The float64 kernels unfold their whole input at once, so they get a few images at a time.
_UNFOLDED_BYTES = 64 << 20


def unfolded_image_bytes(conv: Conv) -> int:
    return 8 * conv.positions * math.prod(conv.w_shape[1:]) * conv.groups


def reference(conv: Conv, *inputs: Tensor) -> tuple[Tensor, ...]:
    import torch

    first, *rest = (tensor.double() for tensor in inputs)
    images = max(1, _UNFOLDED_BYTES // unfolded_image_bytes(conv))
    pieces = first.split(images)
    geometry = (conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)
    if conv.direction == "fwd":
        bias = rest[1] if conv.bias else None
        return (
            torch.cat(
                [torch.convolution(x.contiguous(), rest[0].contiguous(), bias, *geometry) for x in pieces]
            ),
        )

    def gradient(dy: Tensor, x: Tensor, w: Tensor, which: int) -> Tensor:
        mask = (which == 0, which == 1, False)
        operands = (dy.contiguous(), x.contiguous(), w.contiguous())
        return torch.ops.aten.convolution_backward(*operands, None, *geometry, mask)[which]

    results = []
    if conv.direction == "bwd":
        parts = [gradient(dy, dy.new_zeros((len(dy), *conv.x_shape[1:])), rest[0], 0) for dy in pieces]
        results.append(torch.cat(parts))
    elif conv.direction == "wrw":
        total = first.new_zeros(conv.w_shape)
        for dy, x in zip(pieces, rest[0].split(images), strict=True):
            total += gradient(dy, x, total, 1)
        results.append(total)
    if conv.bias:
        results.append(first.sum((0, *range(2, first.dim()))))
    return tuple(results)
