"""Layer normalization of the sum of two tensors.

It has layernorm's flags for the shape, and no backward pass. `-m 3` adds a weight and a bias. PyTorch runs the sum
as a separate kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from registry.flags import Flag, FlagTable, one_of
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, command_name, with_suffixes
from registry.ops._norm_math import vary_groups
from registry.ops._norm_rows import AXIS_FLAG, ROW_FLAGS, RowNorm, forward_only, row_fields, shrink
from registry.ops.layernorm import forward_reference, torch_forward
from registry.target import Target
from registry.tensors import Tensor, TensorSpec

COMMANDS = with_suffixes("addlayernorm", "fp32", "fp16", "bfp16")


@dataclass(frozen=True, slots=True, kw_only=True)
class AddLayerNorm(RowNorm):
    """An AddLayerNorm is the signature of `fwd(x, x2[, weight, bias])`."""

    op: str = "addlayernorm"

    def inputs(self) -> tuple[TensorSpec, ...]:
        return (self.full("x"), self.full("x2"), *self.weight_and_bias())

    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.full("y"), self.per_row("mean"), self.per_row("rstd")

    def flops(self) -> int:
        return self.elements * (6 + 2 * self.affine)

    def command(self) -> str:
        name = command_name(COMMANDS, self.dtype)
        return f"MIOpenDriver {name} {self.problem_words()} -o {self.axis} -m {2 + self.affine} -F 1"


def parse(command: Command) -> list[AddLayerNorm]:
    """Returns the case of an `addlayernorm` command."""
    forward_only(command)
    affine = command["mode"] == 3
    return [AddLayerNorm(direction="fwd", affine=affine, eps=command["eps"], **row_fields(command))]


def prepare(norm: AddLayerNorm, *inputs: Tensor) -> None:
    """Gives every row of both addends its own mean and spread."""
    for addend in inputs[:2]:
        vary_groups(addend, norm.row_dims, norm.eps / 2)


@implementation("addlayernorm", name="torch", level=BUILT_IN_LEVEL)
def build(norm: AddLayerNorm, target: Target) -> Callable[..., Any]:
    """Returns a function that adds the inputs and then calls PyTorch's layer norm."""
    layer_norm = torch_forward(norm)
    return lambda x, x2, weight=None, bias=None: layer_norm(x + x2, weight, bias)


OP = Op(
    name="addlayernorm",
    summary="Layer normalization of the sum of two tensors",
    commands=COMMANDS,
    directions=("fwd",),
    flags=FlagTable(
        *ROW_FLAGS, AXIS_FLAG, Flag("m", "mode", 2, one_of(2, 3)), Flag("F", "forw", 1, one_of(0, 1, 2, 3))
    ),
    parse=parse,
    reference=lambda norm, x, x2, *parameters: forward_reference(norm, x + x2, *parameters),
    prepare=prepare,
    shrink=shrink,
    examples=(
        "addlayernorm --input 3x5x24 -o 1 -m 3 -e 1e-3",
        "addlayernormfp16 --input 2x4x3x16,NHWC",
        "addlayernormbfp16 --input 5x32 -o 1 -m 3",
    ),
)
