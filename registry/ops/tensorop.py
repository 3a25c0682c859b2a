"""Elementwise arithmetic on tensors of one shape.

Fill and scale take one tensor. Add, mul, min and max give `op(A * a, B * b) + G * c`. Each returns a new tensor,
although MIOpen works in place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, one_of, real
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, with_suffixes
from registry.ops import _common
from registry.ops._common import scaled
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec

COMMANDS = with_suffixes("tensorop", "fp16", "bfp16")
MODES = ("fill", "scale", "add", "mul", "min", "max")
FLAGS = FlagTable(
    *_common.nchw_flags(batch=64),
    _common.FORWARD_ONLY,
    Flag("o", "tensor_op", 0, one_of(*range(len(MODES)))),
    Flag("v", "tensor_val", 1.0, real),
    Flag("A", "alpha1", 1.0, real),
    Flag("B", "alpha2", 1.0, real),
    Flag("G", "beta", 0.0, real),
)

_UNARY = ("fill", "scale")
_LARGEST = {"float16": 65504.0, "bfloat16": 3.38e38, "float32": 3.4e38}


@dataclass(frozen=True, slots=True, kw_only=True)
class TensorOp(Signature):
    """A TensorOp describes `fill(a)`, `scale(a)`, or `mode(alpha1 * a, alpha2 * b) + beta * c` on `(a, b[, c])`."""

    op: str = "tensorop"
    shape: Shape
    mode: str
    value: float = 1.0
    alpha1: float = 1.0
    alpha2: float = 1.0
    beta: float = 0.0

    def inputs(self) -> tuple[TensorSpec, ...]:
        names = "a" if self.mode in _UNARY else "abc" if self.beta else "ab"
        return tuple(TensorSpec(name, self.shape, self.dtype) for name in names)

    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec("y", self.shape, self.dtype),)

    def bytes(self) -> int:
        return self.outputs()[0].bytes * (1 if self.mode == "fill" else 1 + len(self.inputs()))

    def flops(self) -> int:
        steps = (self.mode != "fill") + (self.alpha1 != 1) + (self.alpha2 != 1) + 2 * (self.beta != 0)
        return steps * math.prod(self.shape)

    def command(self) -> str:
        factors = f"-A {self.alpha1} -B {self.alpha2} -G {self.beta}"
        start = _common.nchw_command(COMMANDS, self.dtype, self.shape)
        return f"{start} -o {MODES.index(self.mode)} {f'-v {self.value}' if self.mode in _UNARY else factors}"


def parse(command: Command) -> list[TensorOp]:
    """Returns the case of a `tensorop` command."""
    _common.note_unlogged_bfloat16(command)
    mode = MODES[command["tensor_op"]]
    if mode == "fill" and abs(command["tensor_val"]) > _LARGEST[command.dtype]:
        raise ParseError(f"-v {command['tensor_val']} does not fit {command.dtype}")
    factors = {name: command[name] for name in ("alpha1", "alpha2", "beta")}
    numbers = {"value": command["tensor_val"]} if mode in _UNARY else factors
    shape = _common.nchw_shape(command)
    return [TensorOp(direction="fwd", dtype=command.dtype, shape=shape, mode=mode, **numbers)]


def reference(problem: TensorOp, a: Tensor, *others: Tensor) -> Tensor:
    """Returns the result in float64."""
    if problem.mode in _UNARY:
        return a.new_full(a.shape, problem.value) if problem.mode == "fill" else problem.value * a
    a, b = problem.alpha1 * a, problem.alpha2 * others[0]
    if problem.mode in ("add", "mul"):
        result = a + b if problem.mode == "add" else a * b
    else:
        result = a.where(a < b if problem.mode == "min" else a > b, b)
    return result + problem.beta * others[1] if problem.beta else result


@implementation("tensorop", name="torch", level=BUILT_IN_LEVEL)
def build(problem: TensorOp, target: Target) -> Callable[..., Tensor]:
    """Returns a function that runs the case with PyTorch's elementwise kernels."""
    import torch

    if problem.mode == "fill":
        return lambda a: torch.full_like(a, problem.value)
    if problem.mode == "scale":
        return lambda a: a * problem.value

    first, second = problem.alpha1, problem.alpha2
    combinations: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "add": lambda a, b: torch.add(scaled(a, first), b, alpha=second),
        "mul": lambda a, b: scaled(a * b, first * second),
        "min": lambda a, b: torch.minimum(scaled(a, first), scaled(b, second)),
        "max": lambda a, b: torch.maximum(scaled(a, first), scaled(b, second)),
    }
    combine = combinations[problem.mode]
    return lambda a, b, c=None: _common.blend(combine(a, b), 1, problem.beta, c)


OP = Op(
    name="tensorop",
    summary="Elementwise fill, scale, add, multiply, minimum and maximum",
    commands=COMMANDS,
    directions=("fwd",),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    shrink=_common.shrink_first_dimension,
    examples=(
        "tensorop -n 2 -c 3 -H 4 -W 5 -o 0 -v 0.3",
        "tensoropfp16 -n 2 -c 3 -H 4 -W 5 -o 1 -v -2.5",
        "tensorop -n 2 -c 3 -H 4 -W 5 -o 2",
        "tensoropbfp16 -n 2 -c 3 -H 4 -W 5 -o 3 -A 2 -B 0.3 -G 0.5",
        "tensorop -n 2 -c 3 -H 4 -W 5 -o 4 -A -1",
        "tensoropfp16 -n 2 -c 3 -H 4 -W 5 -o 5 -B 3 -G 1",
    ),
)
