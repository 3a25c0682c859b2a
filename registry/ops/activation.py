"""Elementwise activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, one_of, real
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, with_suffixes
from registry.ops import _common
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, TensorSpec

if TYPE_CHECKING:
    from torch import Tensor

COMMANDS = with_suffixes("activ", "fp16", "bfp16")
# In the order of their numbers, each with the parameters that it reads.
MODES = {
    "identity": (),
    "sigmoid": (),
    "tanh": ("alpha", "beta"),
    "relu": (),
    "softplus": (),
    "abs": (),
    "power": ("alpha", "beta", "gamma"),
    "clipped_relu": ("alpha",),
    "leaky_relu": ("alpha",),
    "elu": ("alpha",),
    "clamp": ("alpha", "beta"),
}
FLAGS = FlagTable(
    *_common.nchw_flags(),
    _common.BOTH_DIRECTIONS,
    Flag("m", "mode", 3, one_of(*range(len(MODES)))),
    *(Flag(name[0].upper(), name, 1.0, real) for name in ("alpha", "beta", "gamma")),
)

_GRADIENT_FROM_OUTPUT = ("sigmoid", "tanh")
_CLAMPS = ("clipped_relu", "clamp")


@dataclass(frozen=True, slots=True, kw_only=True)
class Activation(Signature):
    """`fwd(x)` and `bwd(dy, x)`; for sigmoid and tanh `bwd(dy, y)`, and for the identity `bwd(dy)`."""

    op: str = "activation"
    shape: Shape
    mode: str
    alpha: float = 1.0
    beta: float = 1.0
    gamma: float = 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the two modes that clamp."""
        return (self.alpha, self.beta) if self.mode == "clamp" else (0.0, self.alpha)

    @property
    def _interesting_range(self) -> tuple[float, float]:
        if self.mode in _CLAMPS:
            low, high = self.bounds
            margin = (high - low) / 2 or 1.0
            largest = 3e4 if self.dtype == "float16" else 1e30
            return max(min(low - margin, 0.0), -largest), min(max(high + margin, 0.0), largest)
        reach = (
            3 / max(abs(self.alpha), 1e-3) if self.mode == "tanh" else 1.0 if self.mode == "power" else 4.0
        )
        # Mostly negative, or a slope of 0.01 would be lost in the rounding of the positive half.
        return (-64.0, 1.0) if self.mode == "leaky_relu" else (-reach, reach)

    def inputs(self) -> tuple[TensorSpec, ...]:
        name = "y" if self.direction == "bwd" and self.mode in _GRADIENT_FROM_OUTPUT else "x"
        operand = TensorSpec(name, self.shape, self.dtype, values=self._interesting_range)
        if self.direction == "fwd":
            return (operand,)
        dy = TensorSpec("dy", self.shape, self.dtype)
        return (dy,) if self.mode == "identity" else (dy, operand)

    def outputs(self) -> tuple[TensorSpec, ...]:
        return (TensorSpec("y" if self.direction == "fwd" else "dx", self.shape, self.dtype),)

    def flops(self) -> int:
        """One per element, whatever the function."""
        return 0 if self.mode == "identity" else math.prod(self.shape)

    def command(self) -> str:
        words = [_common.nchw_command(COMMANDS, self.dtype, self.shape), f"-m {list(MODES).index(self.mode)}"]
        words += [f"-{name[0].upper()} {getattr(self, name)}" for name in MODES[self.mode]]
        return " ".join([*words, _common.FORW[self.direction]])


def parse(command: Command) -> list[Activation]:
    mode = list(MODES)[command["mode"]]
    parameters = {name: command[name] for name in MODES[mode]}
    cases = [
        Activation(
            direction=way, dtype=command.dtype, shape=_common.nchw_shape(command), mode=mode, **parameters
        )
        for way in _common.directions(command)
    ]
    low, high = cases[0].bounds
    if mode in _CLAMPS and low > high:
        raise ParseError(f"-m {command['mode']} clamps to the range from {low} to {high}, which is empty")
    return cases


def _value(f: Activation, x: Tensor) -> Tensor:
    formulas: dict[str, Callable[[], Tensor]] = {
        "identity": lambda: x,
        "sigmoid": lambda: 1 / (1 + (-x).exp()),
        "tanh": lambda: f.beta * (f.alpha * x).tanh(),
        "relu": lambda: x.where(x > 0, 0),
        "softplus": lambda: x.exp().log1p(),
        "abs": lambda: x.where(x > 0, -x),
        "power": lambda: ((f.alpha + f.beta * x) ** f.gamma).where(f.alpha + f.beta * x > 0, 0),
        "leaky_relu": lambda: x.where(x > 0, f.alpha * x),
        "elu": lambda: x.where(x > 0, f.alpha * x.expm1()),
    }
    return x.clamp(*f.bounds) if f.mode in _CLAMPS else formulas[f.mode]()


def _slope(f: Activation, saved: Tensor) -> Tensor:
    x = y = saved
    if f.mode in _CLAMPS:
        return (x > f.bounds[0]) & (x < f.bounds[1])
    if f.mode == "power":
        base = f.alpha + f.beta * x
        return (f.gamma * f.beta * base ** (f.gamma - 1)).where(base > 0, 0)
    formulas: dict[str, Callable[[], Tensor]] = {
        "sigmoid": lambda: y * (1 - y),
        "tanh": lambda: f.alpha * (f.beta - y * y / (f.beta or 1)),
        "relu": lambda: x > 0,
        "softplus": lambda: 1 / (1 + (-x).exp()),
        "abs": x.sign,
        "leaky_relu": lambda: x.new_ones(()).where(x > 0, f.alpha),
        "elu": lambda: (f.alpha * x.exp()).where(x <= 0, 1),
    }
    return formulas[f.mode]()


def reference(activation: Activation, first: Tensor, saved: Tensor | None = None) -> Tensor:
    return _value(activation, first) if saved is None else first * _slope(activation, saved)


def prepare(f: Activation, *inputs: Tensor) -> None:
    operand = inputs[-1]
    if f.mode == "power" and f.beta:
        # Bases of both signs, clear of the jump at 0, and with powers between 1/16 and 16.
        spread = operand.double()
        base = (4 ** ((3 * spread.abs() - 2) / max(abs(f.gamma), 2))).copysign(spread)
        operand.copy_((base - f.alpha) / f.beta)
    elif f.direction == "bwd" and f.mode in _GRADIENT_FROM_OUTPUT:
        operand.copy_(_value(f, operand.double()))
    elif f.direction == "bwd" and f.mode != "identity":
        # At a kink either slope is right, so no input may lie on one.
        low, high = f.bounds if f.mode in _CLAMPS else (0.0, 0.0)
        for kink in (low, high):
            operand.masked_fill_(operand == kink, low - abs(low) - 1)


@implementation("activation", name="torch", level=BUILT_IN_LEVEL)
def build(f: Activation, target: Target) -> Callable[..., Tensor]:
    import torch
    from torch.nn import functional

    aten = torch.ops.aten
    alpha, beta, gamma = f.alpha, f.beta, f.gamma
    largest = torch.finfo(getattr(torch, f.dtype)).max
    low, high = (min(max(bound, -largest), largest) for bound in f.bounds)
    wide = torch.float32

    def scaled(tensor: Tensor, factor: float) -> Tensor:
        return tensor if factor == 1 else tensor * factor

    def power(x: Tensor, exponent: float) -> Tensor:
        base = x.to(wide) * beta + alpha  # the exponent would multiply a 16-bit rounding
        return torch.where(base > 0, base.pow(exponent), 0.0)

    clamp = (lambda x: x.clamp(low, high), lambda dy, x: aten.hardtanh_backward(dy, x, low, high))
    kernels: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
        "identity": (lambda x: x.clone(), lambda dy: dy.clone()),
        "sigmoid": (lambda x: x.sigmoid(), lambda dy, y: aten.sigmoid_backward(dy, y)),
        "tanh": (
            lambda x: scaled(scaled(x, alpha).tanh(), beta),
            lambda dy, y: scaled(aten.tanh_backward(dy, scaled(y, 1 / (beta or 1))), alpha * beta),
        ),
        "relu": (lambda x: x.relu(), lambda dy, x: aten.threshold_backward(dy, x, 0)),
        "softplus": (lambda x: functional.softplus(x), lambda dy, x: aten.softplus_backward(dy, x, 1, 20)),
        "abs": (lambda x: x.abs(), lambda dy, x: dy * x.sign()),
        "power": (
            lambda x: power(x, gamma).to(x.dtype),
            lambda dy, x: (scaled(power(x, gamma - 1), gamma * beta) * dy).to(x.dtype),
        ),
        "clipped_relu": clamp,
        "leaky_relu": (
            lambda x: functional.leaky_relu(x, alpha),
            lambda dy, x: aten.leaky_relu_backward(dy, x, alpha, False),
        ),
        "elu": (
            lambda x: functional.elu(x, alpha),
            lambda dy, x: aten.elu_backward(dy, alpha, 1, 1, False, x),
        ),
        "clamp": clamp,
    }
    return kernels[f.mode][f.direction == "bwd"]


OP = Op(
    name="activation",
    summary="Elementwise activations: relu and its kin, sigmoid, tanh, softplus, abs, power",
    commands=COMMANDS,
    directions=("fwd", "bwd"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=_common.shrink_first_dimension,
    examples=tuple(
        f"{list(COMMANDS)[mode % 3]} -n 2 -c 3 -H 4 -W 5 -m {mode} -A 0.3 -B 1.5 -G 2.5"
        for mode in range(len(MODES))
    ),
)
