"""Group normalization.

It has no backward pass. `-m 1` adds a weight and a bias. A zero drops a dimension. On a logged line, or with the
logger's names `groupnormfp32` and `groupnormfp64`, an absent dimension is dropped too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, natural, one_of, positive
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, command_name, with_suffixes
from registry.ops._norm_math import DEFAULT_EPS, WEIGHT_VALUES, refuse_single_values, statistics, vary_groups
from registry.ops._norm_rows import epsilon, forward_only, from_logger
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec

COMMANDS = with_suffixes("groupnorm", "fp32", "fp16", "bfp16", "fp64")


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupNorm(Signature):
    """A GroupNorm is the signature of `fwd(x[, weight, bias])`."""

    op: str = "groupnorm"
    batch: int
    channels: int
    size: Shape
    groups: int
    affine: bool = False
    eps: float = DEFAULT_EPS

    @property
    def shape(self) -> Shape:
        return (self.batch, self.channels, *self.size)

    @property
    def group_length(self) -> int:
        return self.channels // self.groups * math.prod(self.size)

    def inputs(self) -> tuple[TensorSpec, ...]:
        x = TensorSpec("x", self.shape, self.dtype)
        weight = TensorSpec("weight", (self.channels,), self.dtype, values=WEIGHT_VALUES)
        return (x, weight, TensorSpec("bias", (self.channels,), self.dtype)) if self.affine else (x,)

    def outputs(self) -> tuple[TensorSpec, ...]:
        terms = self.group_length
        shapes = {"y": self.shape, "mean": (self.batch, self.groups), "rstd": (self.batch, self.groups)}
        return tuple(TensorSpec(name, shape, self.dtype, reduction=terms) for name, shape in shapes.items())

    def flops(self) -> int:
        return math.prod(self.shape) * (5 + 2 * self.affine)

    def command(self) -> str:
        depth, height, width = (0, 0, 0, *self.size)[-3:]
        eps = "" if self.eps == DEFAULT_EPS else f" -e {self.eps!r}"
        return (
            f"MIOpenDriver {command_name(COMMANDS, self.dtype)} -n {self.batch} -c {self.channels} "
            f"-D {depth} -H {height} -W {width} -g {self.groups}{eps} -m {int(self.affine)} -F 1"
        )


def parse(command: Command) -> list[GroupNorm]:
    """Returns the case of a `groupnorm` command."""
    forward_only(command)
    channels, groups = command["in_channels"], command["num_groups"]
    if channels % groups:
        raise ParseError(f"-g {groups} does not divide -c {channels}; use a divisor of -c")
    # The logger leaves out the dimensions that a tensor lacks, where the driver would fill in 14.
    flags = [flag for flag in ("in_d", "in_h", "in_w") if flag in command.given or not from_logger(command)]
    norm = GroupNorm(
        direction="fwd",
        dtype=command.dtype,
        batch=command["batchsize"],
        channels=channels,
        size=tuple(command[flag] for flag in flags if command[flag]),
        groups=groups,
        affine=command["mode"] == 1,
        eps=command["eps"],
    )
    return [norm]


def prepare(norm: GroupNorm, x: Tensor, *parameters: Tensor) -> None:
    """Gives every group its own mean and spread."""
    vary_groups(x.view(norm.batch, norm.groups, -1), (2,), norm.eps)


def reference(norm: GroupNorm, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    """Returns y, the mean and the inverse deviation in float64."""
    grouped = x.reshape(norm.batch, norm.groups, -1)
    mean, rstd = statistics(grouped, (2,), norm.eps)
    y = (grouped - mean).mul_(rstd).view(norm.batch, norm.channels, -1)
    if parameters:
        y.mul_(parameters[0][:, None]).add_(parameters[1][:, None])
    return y.view(norm.shape), mean[..., 0], rstd[..., 0]


@implementation("groupnorm", name="torch", level=BUILT_IN_LEVEL)
def build(norm: GroupNorm, target: Target) -> Callable[..., Any]:
    """Returns a function that calls PyTorch's group norm."""
    import torch

    refuse_single_values(norm.group_length)
    problem = (norm.batch, norm.channels, math.prod(norm.size), norm.groups, norm.eps)
    return lambda x, weight=None, bias=None: torch.native_group_norm(x, weight, bias, *problem)


OP = Op(
    name="groupnorm",
    summary="Group normalization",
    commands=COMMANDS,
    directions=("fwd",),
    flags=FlagTable(
        Flag("n", "batchsize", 32, positive),
        Flag("c", "in_channels", 32, positive),
        *(Flag(axis.upper(), f"in_{axis}", 14, natural) for axis in "dhw"),
        Flag("g", "num_groups", 4, positive),
        Flag("e", "eps", DEFAULT_EPS, epsilon),
        Flag("m", "mode", 0, one_of(0, 1)),
        Flag("F", "forw", 1, one_of(0, 1, 2, 3)),
    ),
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=lambda norm, max_batch: replace(norm, batch=min(norm.batch, max_batch)),
    examples=(
        "groupnorm -n 2 -c 6 -D 2 -H 3 -W 5 -g 3 -m 1 -e 1e-3",
        "groupnormfp16 -n 3 -c 8 -D 0 -H 4 -W 5",
        "groupnormbfp16 -n 2 -c 4 -D 0 -H 0 -W 17 -g 1 -m 1",
        "groupnormfp64 -n 2 -c 12 -W 5 -g 2 -m 1",
    ),
)
