"""Matrix products in float64, which also holds every int8 product exactly."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from registry.ops.gemm.signature import Gemm

if TYPE_CHECKING:
    from torch import Tensor


def reference(gemm: Gemm, *inputs: Tensor) -> Tensor:
    first, second, *addends = (tensor.double() for tensor in inputs)
    if gemm.direction == "bwd":
        return gemm.alpha * (first @ second.mT)
    if gemm.direction == "wrw":
        return gemm.alpha * (second.mT @ first)
    y = gemm.alpha * (first @ second)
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
