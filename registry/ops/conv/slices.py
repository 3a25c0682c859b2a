"""The axes along which a convolution is linear."""

import math
from dataclasses import replace

from registry.ops.conv.signature import Conv
from registry.slices import Slices

_WORTH_SLICING = 8


def slices(conv: Conv) -> Slices | None:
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
        if conv.in_channels >= _WORTH_SLICING:  # which also shrinks what the reference unfolds
            return in_channels({"x": 1}, filter_in)
        return out_channels({"dy": 1}, filter_out)
    mostly_filter = 2 * math.prod(conv.w_shape) > math.prod(conv.x_shape) + math.prod(conv.y_shape)
    by_image = conv.groups > 1 or (conv.batch >= _WORTH_SLICING and not mostly_filter)
    if conv.direction == "fwd":
        return images("x") if by_image else out_channels({"w": filter_out, "bias": 0}, 1)
    return images("dy") if by_image else in_channels({"w": filter_in}, 1)
