"""Matrix products in float64, which also holds every int8 product exactly."""

import math
from dataclasses import replace

from registry.ops.gemm.signature import Gemm
from registry.slices import Slices
from registry.tensors import Tensor

_WIDENED_ELEMENTS = 1 << 19
_FEWEST_ROWS = 128


def slices(gemm: Gemm) -> Slices | None:
    """Returns the columns of the right operand as the linear axis, or None if there is an activation."""
    if gemm.activation:
        return None
    if gemm.direction == "bwd":
        return Slices({"b": -2}, -1, lambda count: replace(gemm, k=count))
    return Slices({"b": -1, "c": -1, "dy": -1}, -1, lambda count: replace(gemm, n=count))


def _product(left: Tensor, right: Tensor) -> Tensor:
    import torch

    right = right.double()
    rows = max(_FEWEST_ROWS, _WIDENED_ELEMENTS * left.shape[-2] // left.numel())
    return torch.cat([piece.double() @ right for piece in left.split(rows, -2)], -2)


def reference(gemm: Gemm, *inputs: Tensor) -> Tensor:
    """Returns the product, or its gradient, in float64."""
    first, second, *rest = inputs
    addends = [tensor.double() for tensor in rest]
    if gemm.direction == "bwd":
        return gemm.alpha * _product(first, second.mT)
    if gemm.direction == "wrw":
        return gemm.alpha * _product(second.mT, first)
    y = gemm.alpha * _product(first, second)
    if gemm.beta:
        y += gemm.beta * addends[0]
    if gemm.bias_dtype:
        y += addends[-1][:, None]
    if gemm.activation == "relu":
        return y.clamp(min=0)
    if gemm.activation == "swish":
        return y / (1 + (-y).exp())
    if gemm.activation == "gelu":
        return y / 2 * (1 + (math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)).tanh())
    return y
