"""RMS normalization over the last dimension, which MIOpen names after T5.

It has layernorm's flags for the shape. `-m 5` has a weight, and `-m 4` has none. PyTorch has fused kernels for it
only on GPUs, so a CPU runs several elementwise kernels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from registry.flags import Flag, FlagTable, one_of
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, command_name, with_suffixes
from registry.ops._norm_math import vary_groups
from registry.ops._norm_rows import ROW_FLAGS, RowNorm, row_fields, shrink
from registry.target import Target
from registry.tensors import Tensor, TensorSpec

COMMANDS = with_suffixes("t5layernorm", "fp32", "fp16", "bfp16")


@dataclass(frozen=True, slots=True, kw_only=True)
class T5LayerNorm(RowNorm):
    """A T5LayerNorm is the signature of `fwd(x[, weight])` or `bwd(dy, x, rstd[, weight])`."""

    op: str = "t5layernorm"

    def inputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "fwd":
            return (self.full("x"), *self.weight())
        return (self.full("dy"), self.full("x"), self.per_row("rstd"), *self.weight())

    def outputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "fwd":
            return self.full("y"), self.per_row("rstd")
        return (self.full("dx"), self.per_column("dweight")) if self.affine else (self.full("dx"),)

    def flops(self) -> int:
        return self.elements * (3 + self.affine if self.direction == "fwd" else 6 + 3 * self.affine)

    def command(self) -> str:
        name, forw = command_name(COMMANDS, self.dtype), 1 if self.direction == "fwd" else 2
        return f"MIOpenDriver {name} {self.problem_words()} -m {4 + self.affine} -F {forw}"


def parse(command: Command) -> list[T5LayerNorm]:
    """Returns the cases of a `t5layernorm` command."""
    fields = row_fields(command, has_axis_flag=False) | {"affine": command["mode"] == 5}
    forward = T5LayerNorm(direction="fwd", eps=command["eps"], **fields)
    backward = T5LayerNorm(direction="bwd", **fields)
    return {1: [forward], 2: [backward]}.get(command["forw"], [forward, backward])


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    return (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def prepare(norm: T5LayerNorm, *inputs: Tensor) -> None:
    """Gives every row its own mean and spread, and computes the statistic that a backward pass reads."""
    if norm.direction == "fwd":
        vary_groups(inputs[0], norm.row_dims, norm.eps)
    else:
        dy, x, rstd = inputs[:3]
        vary_groups(x, norm.row_dims, norm.eps, dy)
        rstd.copy_(_inverse_rms(x.float(), norm.eps))


def reference(norm: T5LayerNorm, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Returns the outputs of the case in float64."""
    weight: Any = inputs[-1] if norm.affine else 1.0
    if norm.direction == "fwd":
        rstd = _inverse_rms(inputs[0], norm.eps)
        return inputs[0] * rstd * weight, rstd
    dy, x, rstd = inputs[:3]
    dx = dy * weight * rstd - x * rstd**3 * (dy * weight * x).mean(-1, keepdim=True)
    return (dx, (dy * x * rstd).sum_to_size(norm.row_shape)) if norm.affine else (dx,)


@implementation("t5layernorm", name="torch", level=BUILT_IN_LEVEL)
def build(norm: T5LayerNorm, target: Target) -> Callable[..., Any]:
    """Returns a function that runs the case with PyTorch's RMS norm or its backward."""
    import torch

    arrange, row_shape, eps = norm.full("y").arrange, norm.row_shape, norm.eps
    aten = torch.ops.aten

    def forward(x: Tensor, weight: Tensor | None = None) -> tuple[Tensor, ...]:
        y, rstd = aten._fused_rms_norm.default(x, row_shape, weight, eps)
        return arrange(y), rstd.float()

    def fused_backward(dy: Tensor, x: Tensor, rstd: Tensor, weight: Tensor | None = None) -> Any:
        mask = (True, weight is not None)
        dx, dweight = aten._fused_rms_norm_backward.default(dy, x, row_shape, rstd, weight, mask)
        return arrange(dx) if weight is None else (arrange(dx), dweight)

    def composite_backward(dy: Tensor, x: Tensor, rstd: Tensor, weight: Tensor | None = None) -> Any:
        normalized, wide_dy = x * rstd, dy.float()
        weighted = wide_dy if weight is None else wide_dy * weight
        slope = (weighted * normalized).mean(-1, keepdim=True)
        dx = arrange(((weighted - normalized * slope) * rstd).to(x.dtype))
        return dx if weight is None else (dx, (wide_dy * normalized).sum_to_size(row_shape).to(x.dtype))

    if norm.direction == "fwd":
        return forward
    return composite_backward if target.kind == "cpu" else fused_backward  # The fused op has no CPU kernel.


OP = Op(
    name="t5layernorm",
    summary="RMS normalization over the last dimension",
    commands=COMMANDS,
    directions=("fwd", "bwd"),
    flags=FlagTable(*ROW_FLAGS, Flag("m", "mode", 5, one_of(4, 5)), Flag("F", "forw", 0, one_of(0, 1, 2, 3))),
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=shrink,
    examples=(
        "t5layernorm --input 3x5x24 -e 1e-6",
        "t5layernormfp16 --input 2x4x3x16,NHWC -m 4",
        "t5layernormbfp16 --input 5x32 -m 5",
    ),
)
