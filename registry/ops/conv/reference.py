"""Convolution in float64."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from registry.ops.conv.signature import Conv

if TYPE_CHECKING:
    from torch import Tensor

# The float64 kernels unfold their whole input at once, so they get a few images at a time.
_PIECE_BYTES = {"cpu": 4 << 20, "cuda": 256 << 20}


def unfolded_image_bytes(conv: Conv) -> int:
    return 8 * conv.positions * math.prod(conv.w_shape[1:]) * conv.groups


def reference(conv: Conv, *inputs: Tensor) -> tuple[Tensor, ...]:
    import torch

    def wide(tensor: Tensor) -> Tensor:
        return tensor.to(torch.float64, memory_format=torch.contiguous_format).contiguous()

    first, *rest = inputs
    image_bytes = unfolded_image_bytes(conv) + 8 * first[0].numel()
    images = max(1, max(_PIECE_BYTES[first.device.type], 8 * math.prod(conv.w_shape)) // image_bytes)
    pieces = map(wide, first.split(images))
    geometry = (conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups)
    if conv.direction == "fwd":
        w, bias = wide(rest[0]), wide(rest[1]) if conv.bias else None
        return (torch.cat([torch.convolution(x, w, bias, *geometry) for x in pieces]),)

    def gradient(dy: Tensor, x: Tensor, w: Tensor, which: int) -> Tensor:
        mask = (which == 0, which == 1, False)
        return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, mask)[which]

    results = []
    if conv.direction == "bwd":
        w = wide(rest[0])
        results.append(
            torch.cat([gradient(dy, dy.new_zeros((len(dy), *conv.x_shape[1:])), w, 0) for dy in pieces])
        )
    elif conv.direction == "wrw":
        total = first.new_zeros(conv.w_shape, dtype=torch.float64)
        for dy, x in zip(pieces, map(wide, rest[0].split(images)), strict=True):
            total += gradient(dy, x, total, 1)
        results.append(total)
    if conv.bias:
        results.append(first.double().sum((0, *range(2, first.dim()))))
    return tuple(results)
