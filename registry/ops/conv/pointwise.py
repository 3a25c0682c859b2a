"""A convolution whose filter has one tap, as the matrix product that it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from registry.ops.conv.signature import Conv

if TYPE_CHECKING:
    from torch import Tensor


def suits(conv: Conv) -> bool:
    is_plain = max(conv.filter) == 1 and not any(conv.padding) and conv.groups == 1 and not conv.transposed
    return is_plain and (conv.direction != "bwd" or max(conv.stride) == 1)


def as_product(conv: Conv) -> Callable[..., Any]:
    """The outputs come in whichever layout needs no copy."""
    met: Any = (..., *(slice(None, None, stride) for stride in conv.stride))
    if conv.direction == "fwd":
        mix = _mixing(conv.in_layout)
        return lambda x, w, bias=None: mix(x[met], w.flatten(1), bias)
    mix = _mixing(conv.out_layout)

    def gradient(dy: Tensor, operand: Tensor) -> Any:
        if conv.direction == "bwd":
            main = mix(dy, operand.flatten(1).T, None)
        else:
            rows = operand[met].transpose(0, 1).flatten(1)
            main = (dy.transpose(0, 1).flatten(1) @ rows.T).view(conv.w_shape)
        return (main, dy.sum((0, *range(2, dy.dim())))) if conv.bias else main

    return gradient


def _mixing(layout: str) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    """`(images, matrix, bias)` to the images with each pixel's channels multiplied by the matrix."""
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
