"""Elementwise activation functions.

The modes are MIOpen's 0 to 10. Of `-A`, `-B` and `-G`, only those that the mode reads are in the key. No input of a
backward pass lies on a kink, so a kernel may take either slope there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, one_of, real
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, with_suffixes
from registry.ops import _common
from registry.ops._activations import ACTIVATIONS
from registry.ops._common import scaled
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec

COMMANDS = with_suffixes("activ", "fp16", "bfp16")
_NAMES = ("sigmoid", "tanh", "relu", "softplus", "abs", "power", "clipped_relu", "leaky_relu", "elu", "clamp")
_FORMULAS = {name: ACTIVATIONS[number] for number, name in enumerate(_NAMES, 1)}
# In the order of their numbers, each with the parameters that it reads.
MODES = {"identity": ()} | {name: formula.parameters for name, formula in _FORMULAS.items()}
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
    """An Activation is the signature of `fwd(x)` or `bwd(dy, x)`.

    Sigmoid and tanh take `bwd(dy, y)` instead, and the identity takes `bwd(dy)`.
    """

    op: str = "activation"
    shape: Shape
    mode: str
    alpha: float = 1.0
    beta: float = 1.0
    gamma: float = 1.0

    @property
    def parameters(self) -> list[float]:
        return [getattr(self, name) for name in MODES[self.mode]]

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and upper bound of the two modes that clamp."""
        return (self.alpha, self.beta) if self.mode == "clamp" else (0.0, self.alpha)

    @property
    def _interesting_range(self) -> tuple[float, float]:
        if self.mode in _CLAMPS:
            low, high = self.bounds
            margin = (high - low) / 2 or 1.0
            largest = 3e4 if self.dtype == "float16" else 1e30
            return max(min(low - margin, 0.0), -largest), min(max(high + margin, 0.0), largest)
        reach = {"tanh": 3 / max(abs(self.alpha), 1e-3), "power": 1.0}.get(self.mode, 4.0)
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
        """Counts one operation per element, whatever the function is."""
        return 0 if self.mode == "identity" else math.prod(self.shape)

    def command(self) -> str:
        words = [_common.nchw_command(COMMANDS, self.dtype, self.shape), f"-m {list(MODES).index(self.mode)}"]
        words += [f"-{name[0].upper()} {getattr(self, name)}" for name in MODES[self.mode]]
        return " ".join([*words, _common.FORW[self.direction]])


def parse(command: Command) -> list[Activation]:
    """Returns the cases of an `activ` command."""
    _common.note_unlogged_bfloat16(command)
    mode = list(MODES)[command["mode"]]
    parameters = {name: command[name] for name in MODES[mode]}
    cases = _common.nchw_cases(Activation, command, mode=mode, **parameters)
    low, high = cases[0].bounds
    if mode in _CLAMPS and low > high:
        raise ParseError(f"-m {command['mode']} clamps to the range from {low} to {high}, which is empty")
    return cases


def _value(f: Activation, x: Tensor) -> Tensor:
    return x if f.mode == "identity" else _FORMULAS[f.mode].value(x, *f.parameters)


def _slope(f: Activation, saved: Tensor) -> Tensor:
    if f.mode == "sigmoid":
        return saved * (1 - saved)
    if f.mode == "tanh":
        return f.alpha * (f.beta - saved * saved / (f.beta or 1))
    return _FORMULAS[f.mode].slope(saved, *f.parameters)


def reference(activation: Activation, first: Tensor, saved: Tensor | None = None) -> Tensor:
    """Returns the activation's value, or its gradient, in float64."""
    return _value(activation, first) if saved is None else first * _slope(activation, saved)


def prepare(f: Activation, *inputs: Tensor) -> None:
    """Moves inputs away from the function's jumps and kinks, and computes the output that a backward pass reads."""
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
    """Returns PyTorch's kernels for the case's mode and direction."""
    import torch
    from torch.nn import functional

    aten = torch.ops.aten
    alpha, beta, gamma = f.alpha, f.beta, f.gamma
    largest = torch.finfo(getattr(torch, f.dtype)).max
    low, high = (min(max(bound, -largest), largest) for bound in f.bounds)
    wide = torch.float32

    def power(x: Tensor, exponent: float) -> Tensor:
        base = x.to(wide) * beta + alpha  # The exponent would multiply a 16-bit rounding.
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
