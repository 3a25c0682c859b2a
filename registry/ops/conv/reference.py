"""Convolution in float64."""

import math
from dataclasses import replace

from registry.ops.conv.signature import Conv
from registry.slices import Slices
from registry.tensors import Tensor

# The float64 kernels unfold their whole input at once, so they get a few images at a time.
_PIECE_BYTES = {"cpu": 4 << 20, "cuda": 256 << 20}
_WORTH_SLICING = 8


def unfolded_image_bytes(conv: Conv) -> int:
    """Returns the size of one image after a float64 kernel has unfolded it."""
    return 8 * conv.positions * math.prod(conv.w_shape[1:]) * conv.groups


def reference(conv: Conv, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Returns the outputs in float64, computed a few images at a time."""
    import torch

    def wide(tensor: Tensor) -> Tensor:
        return tensor.to(torch.float64, memory_format=torch.contiguous_format).contiguous()

    first, *rest = inputs
    image_bytes = unfolded_image_bytes(conv) + 8 * first[0].numel()
    images = max(1, max(_PIECE_BYTES[first.device.type], 8 * math.prod(conv.w_shape)) // image_bytes)
    pieces = map(wide, first.split(images))
    if conv.direction == "fwd":
        w, bias = wide(rest[0]), wide(rest[1]) if conv.bias else None
        return (torch.cat([torch.convolution(x, w, bias, *conv.geometry) for x in pieces]),)

    def gradient(dy: Tensor, x: Tensor, w: Tensor, which: int) -> Tensor:
        mask = (which == 0, which == 1, False)
        return torch.ops.aten.convolution_backward(dy, x, w, None, *conv.geometry, mask)[which]

    results = []
    if conv.direction == "bwd":
        w = wide(rest[0])
        parts = [gradient(dy, dy.new_zeros((len(dy), *conv.x_shape[1:])), w, 0) for dy in pieces]
        results.append(torch.cat(parts))
    elif conv.direction == "wrw":
        total = first.new_zeros(conv.w_shape, dtype=torch.float64)
        for dy, x in zip(pieces, map(wide, rest[0].split(images)), strict=True):
            total += gradient(dy, x, total, 1)
        results.append(total)
    if conv.bias:
        results.append(first.double().sum((0, *range(2, first.dim()))))
    return tuple(results)


def slices(conv: Conv) -> Slices | None:
    """Returns an axis along which the convolution is linear, or None."""
    if conv.direction == "bias" or (conv.bias and conv.direction != "fwd"):
        return None
    filter_out, filter_in = (1, 0) if conv.transposed else (0, 1)

    def images(name: str) -> Slices:
        return Slices({name: 0}, 0, lambda count: replace(conv, batch=count))

    def in_channels(input_axes: dict[str, int], axis: int) -> Slices:
        return Slices(input_axes, axis, lambda count: replace(conv, in_channels=count))

    def out_channels(input_axes: dict[str, int], axis: int) -> Slices:
        return Slices(input_axes, axis, lambda count: replace(conv, out_channels=count))

    if conv.direction == "wrw":
        if conv.groups > 1:
            return None
        if conv.in_channels >= _WORTH_SLICING:  # This also shrinks what the reference unfolds.
            return in_channels({"x": 1}, filter_in)
        return out_channels({"dy": 1}, filter_out)
    mostly_filter = 2 * math.prod(conv.w_shape) > math.prod(conv.x_shape) + math.prod(conv.y_shape)
    by_image = conv.groups > 1 or (conv.batch >= _WORTH_SLICING and not mostly_filter)
    if conv.direction == "fwd":
        return images("x") if by_image else out_channels({"w": filter_out, "bias": 0}, 1)
    return images("dy") if by_image else in_channels({"w": filter_in}, 1)
