"""Layer normalization over the trailing dimensions.

It normalizes `shape[o:]`, and `-m 1` adds a weight and a bias. The shape is `--input AxBxC[,layout or packed
strides]`, `-n -c -D -H -W` or `-N -C -D -H -W`, where a zero drops a dimension. `-L` and `--input-permutation` also
set the layout, which all full-size tensors share.

`-F` is 1 for `fwd`, 2 for `bwd`, 4 for `wrw` and 8 for `bias`, and `-F 14` gives the last three. `-F 0` gives `fwd`
and `bwd`, and is the default of the form with `-N -C`. With `-m 1`, `bwd` returns all three gradients in the MIOpen
dialect, and only `dx` in BOO's. `-e` has no effect on a backward case, which receives the statistics.

A logged line has only the dimensions that it states. MIOpen does not log `-o`, so farm takes the last dimension and
marks the case. On a CPU, 16-bit cases that return `dweight` widen `dy` and `x` to float32 inside the timed call,
because PyTorch would otherwise sum the rows in 16 bits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from registry.flags import Flag, FlagTable, one_of
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, command_name, with_suffixes
from registry.ops._norm_math import input_gradient, refuse_single_values, statistics, vary_groups
from registry.ops._norm_rows import AXIS_FLAG, ROW_FLAGS, RowNorm, has_newest_flags, row_fields, shrink
from registry.target import Target
from registry.tensors import Tensor, TensorSpec

COMMANDS = with_suffixes("layernorm", "fp32", "fp16", "bfp16")

_DIRECTIONS = {
    0: ("fwd", "bwd"),
    1: ("fwd",),
    2: ("bwd",),
    3: ("fwd", "bwd"),
    4: ("wrw",),
    8: ("bias",),
    14: ("bwd", "wrw", "bias"),
}
_FORW = {"fwd": 1, "bwd": 2, "wrw": 4, "bias": 8}
_FLOPS_PER_ELEMENT = {"fwd": 5, "bwd": 9, "wrw": 4, "bias": 1}


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerNorm(RowNorm):
    """A LayerNorm is the signature of one direction of layer normalization.

    The directions are `fwd(x[, weight, bias])`, `bwd(dy, x, mean, rstd[, weight])`, `wrw(dy, x, mean, rstd)`
    and `bias(dy)`.
    """

    op: str = "layernorm"
    parameter_gradients: bool = False
    """`bwd` also returns the weight and bias gradients, as MIOpen's does."""

    def inputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "fwd":
            return (self.full("x"), *self.weight_and_bias())
        if self.direction == "bias":
            return (self.full("dy"),)
        return (self.full("dy"), self.full("x"), self.per_row("mean"), self.per_row("rstd"), *self.weight())

    def outputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "fwd":
            return self.full("y"), self.per_row("mean"), self.per_row("rstd")
        gradients = (self.full("dx"), self.per_column("dweight"), self.per_column("dbias"))
        return tuple(spec for spec, wanted in zip(gradients, self.gradient_mask, strict=True) if wanted)

    @property
    def gradient_mask(self) -> tuple[bool, ...]:
        """Which of the input, weight and bias gradients a backward case returns."""
        return tuple(
            self.parameter_gradients or self.direction == direction for direction in ("bwd", "wrw", "bias")
        )

    def flops(self) -> int:
        affine = self.affine * (2 if self.direction == "fwd" else 1)
        return self.elements * (_FLOPS_PER_ELEMENT[self.direction] + affine + 3 * self.parameter_gradients)

    def command(self) -> str:
        lone_gradient = self.direction in ("wrw", "bias") or (self.direction == "bwd" and self.affine)
        boo = not self.parameter_gradients and (lone_gradient or self.order)
        return (
            f"{'iree-boo-driver' if boo else 'MIOpenDriver'} {command_name(COMMANDS, self.dtype)} "
            f"{self.problem_words()} -o {self.axis} -m {int(self.affine)} -F {_FORW[self.direction]}"
        )


def parse(command: Command) -> list[LayerNorm]:
    """Returns one case for every direction that a `layernorm` command asks for."""
    fields = row_fields(command)
    forw = command.given.get("forw", 0 if has_newest_flags(command) else 1)
    affine = command["mode"] == 1
    together = affine and command.dialect != "boo" and forw != 14
    own_fields: dict[str, dict[str, Any]] = {
        "fwd": {"affine": affine, "eps": command["eps"]},
        "bwd": {"affine": affine, "parameter_gradients": together},
    }
    return [
        LayerNorm(direction=direction, **fields, **own_fields.get(direction, {}))
        for direction in _DIRECTIONS[forw]
    ]


def prepare(norm: LayerNorm, *inputs: Tensor) -> None:
    """Gives every row its own mean and spread, and computes the statistics that a backward pass reads."""
    if norm.direction == "fwd":
        vary_groups(inputs[0], norm.row_dims, norm.eps)
    elif norm.direction != "bias":
        dy, x, *saved = inputs[:4]
        vary_groups(x, norm.row_dims, norm.eps, dy)
        for tensor, value in zip(saved, statistics(x.float(), norm.row_dims, norm.eps), strict=True):
            tensor.copy_(value)


def forward_reference(norm: RowNorm, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    """Returns y, the mean and the inverse deviation, computed from the formula."""
    mean, rstd = statistics(x, norm.row_dims, norm.eps)
    y = (x - mean).mul_(rstd)
    return (y.mul_(parameters[0]).add_(parameters[1]) if parameters else y), mean, rstd


def reference(norm: LayerNorm, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Returns the outputs of the case in float64."""
    if norm.direction == "fwd":
        return forward_reference(norm, *inputs)
    if norm.direction == "bias":
        return (inputs[0].sum_to_size(norm.row_shape),)
    dy, x, mean, rstd, *weight = inputs
    normalized = (x - mean).mul_(rstd)
    gradients = (
        lambda: input_gradient(dy * weight[0] if weight else dy, normalized, rstd, norm.row_dims),
        lambda: (dy * normalized).sum_to_size(norm.row_shape),
        lambda: dy.sum_to_size(norm.row_shape),
    )
    return tuple(gradient() for gradient, wanted in zip(gradients, norm.gradient_mask, strict=True) if wanted)


def torch_forward(norm: RowNorm) -> Callable[..., tuple[Tensor, ...]]:
    """Returns PyTorch's forward pass, with y in the case's layout and the statistics in float32."""
    import torch

    refuse_single_values(norm.row_length)
    arrange, row_shape, eps = norm.full("y").arrange, norm.row_shape, norm.eps

    def forward(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> tuple[Tensor, ...]:
        y, mean, rstd = torch.native_layer_norm(x, row_shape, weight, bias, eps)
        return arrange(y), mean.float(), rstd.float()

    return forward


@implementation("layernorm", name="torch", level=BUILT_IN_LEVEL)
def build(norm: LayerNorm, target: Target) -> Callable[..., Any]:
    """Returns a function that runs the case with PyTorch's layer norm or its backward."""
    import torch

    if norm.direction == "fwd":
        return torch_forward(norm)
    row_shape, mask, specs = norm.row_shape, norm.gradient_mask, norm.outputs()
    if norm.direction == "bias":
        return lambda dy: specs[0].arrange(dy.sum_to_size(row_shape))
    refuse_single_values(norm.row_length)
    native_backward = torch.ops.aten.native_layer_norm_backward.default
    # The CPU kernel reads float32 statistics only beside a float32 weight, and sums the parameter
    # gradients in the dtype of the data, which in 16 bits loses them after a few hundred rows.
    narrow_on_cpu = target.kind == "cpu" and norm.dtype != "float32"
    widen_data = narrow_on_cpu and any(mask[1:])

    def backward(dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None = None) -> Any:
        dtype = x.dtype
        if widen_data:
            dy, x = dy.float(), x.float()
        if norm.direction == "wrw":
            weight = x.new_empty(row_shape)  # This gives the gradient its shape, and is not read.
        elif narrow_on_cpu:
            weight = mean.new_ones(row_shape) if weight is None else weight.float()
        bias = weight if mask[2] else None  # This also only gives its gradient a shape.
        gradients = native_backward(dy, x, row_shape, mean, rstd, weight, bias, mask)
        chosen = [gradient for gradient, wanted in zip(gradients, mask, strict=True) if wanted]
        return tuple(spec.arrange(output.to(dtype)) for spec, output in zip(specs, chosen, strict=True))

    return backward


OP = Op(
    name="layernorm",
    summary="Layer normalization over the trailing dimensions",
    commands=COMMANDS,
    directions=("fwd", "bwd", "wrw", "bias"),
    flags=FlagTable(
        *ROW_FLAGS, AXIS_FLAG, Flag("m", "mode", 0, one_of(0, 1)), Flag("F", "forw", 1, one_of(*_DIRECTIONS))
    ),
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=shrink,
    examples=(
        "layernorm --input 3x5x24 -o 2 -m 1 -e 1e-3 -F 0",
        "layernormfp16 -N 2 -C 6 -H 5 -W 7 -o 2 -m 1 -L NHWC",
        "layernormbfp16 --input 4x3x2x16 -m 1 -F 14 --input-permutation 0 2 1 3",
        "layernormbfp16 -n 3 -c 4 -H 0 -W 9 -o 0 -m 0 -F 0",
    ),
)
