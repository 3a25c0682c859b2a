"""Local response normalisation.

It computes `y = x / scale**B`, with `scale = K + A * mean(x**2)` over a window `within` a channel or `cross`
channels. As in MIOpen, the mean counts zeros beyond the edges, and an even window reaches one further forward than
back. `torch.nn.functional.local_response_norm` does the reverse. PyTorch has no such kernel, so its implementation
is average pooling and elementwise ops.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, one_of, positive, real, steering
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, with_suffixes
from registry.ops import _common
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec

COMMANDS = with_suffixes("lrn", "fp16", "bfp16")
FLAGS = FlagTable(
    *_common.nchw_flags(),
    _common.BOTH_DIRECTIONS,
    Flag("N", "lrnN", 5, positive),
    Flag("A", "alpha", 0.001, real),
    Flag("B", "beta", 0.75, real),
    Flag("K", "lrnK", 1.0, real),
    Flag("m", "mode", "within", one_of("within", "cross")),
    *steering("P printconv", "b back"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Lrn(Signature):
    """An Lrn describes `y = x / (k + alpha * mean(x**2))**beta`, as `fwd(x)` or `bwd(dy, x, y, scale)`.

    The base of the power is `scale`.

    The mean counts zeros beyond the edges. An even window reaches further forward than back.
    """

    op: str = "lrn"
    shape: Shape
    mode: str
    """The window spans `window` channels in mode `cross`, and a square of one channel in mode `within`."""
    window: int
    alpha: float
    beta: float
    k: float

    @property
    def axes(self) -> Shape:
        return (1,) if self.mode == "cross" else (2, 3)

    @property
    def taps(self) -> int:
        return self.window ** len(self.axes)

    def inputs(self) -> tuple[TensorSpec, ...]:
        # Large enough for the mean to outweigh k, or the op would be a plain scaling; yet x**2 must fit.
        reach = 3 * math.sqrt((self.k or 1) / self.alpha) if self.alpha else 1.0
        reach = min(reach, 250.0 if self.dtype == "float16" else 1e9)
        x = TensorSpec("x", self.shape, self.dtype, values=(-reach, reach))
        dy, y, scale = (TensorSpec(name, self.shape, self.dtype) for name in ("dy", "y", "scale"))
        return (x,) if self.direction == "fwd" else (dy, x, y, scale)

    def outputs(self) -> tuple[TensorSpec, ...]:
        name = "y" if self.direction == "fwd" else "dx"
        return (TensorSpec(name, self.shape, self.dtype, reduction=self.taps),)

    def flops(self) -> int:
        return (self.taps + (4 if self.direction == "fwd" else 6)) * math.prod(self.shape)

    def command(self) -> str:
        return (
            f"{_common.nchw_command(COMMANDS, self.dtype, self.shape)} -m {self.mode} -N {self.window} "
            f"-A {self.alpha} -B {self.beta} -K {self.k} {_common.FORW[self.direction]}"
        )


def parse(command: Command) -> list[Lrn]:
    """Returns the cases of an `lrn` command."""
    alpha, k = command["alpha"], command["lrnK"]
    if min(alpha, k) < 0 or alpha == k == 0:
        raise ParseError(f"-A {alpha} and -K {k} must give a positive divisor; use values above 0")
    mode, window, beta = command["mode"], command["lrnN"], command["beta"]
    return _common.nchw_cases(Lrn, command, mode=mode, window=window, alpha=alpha, beta=beta, k=k)


def _window_mean(lrn: Lrn, tensor: Tensor, back: int) -> Tensor:
    for axis in lrn.axes:
        size, total = tensor.shape[axis], tensor.new_zeros(tensor.shape)
        for shift in range(max(-back, 1 - size), min(lrn.window - back, size)):
            length = size - abs(shift)
            total.narrow(axis, max(-shift, 0), length).add_(tensor.narrow(axis, max(shift, 0), length))
        tensor = total
    return tensor / lrn.taps


def _forward(lrn: Lrn, x: Tensor) -> tuple[Tensor, Tensor]:
    scale = lrn.k + lrn.alpha * _window_mean(lrn, x * x, back=(lrn.window - 1) // 2)
    return x / scale**lrn.beta, scale


def reference(lrn: Lrn, *inputs: Tensor) -> Tensor:
    """Returns y, or the gradient of x, in float64."""
    if lrn.direction == "fwd":
        return _forward(lrn, inputs[0])[0]
    dy, x, y, scale = inputs
    through_scale = _window_mean(lrn, dy * y / scale, back=lrn.window // 2)
    return dy / scale**lrn.beta - 2 * lrn.alpha * lrn.beta * x * through_scale


def prepare(lrn: Lrn, *inputs: Tensor) -> None:
    """Keeps the divisor away from 0, and computes the y and scale that a backward pass reads."""
    if not lrn.k:  # Only x keeps the divisor from 0.
        x = inputs[lrn.direction == "bwd"]
        x.copy_(x.abs().clamp(min=x.abs().max() / 8).copysign(x))
    if lrn.direction == "bwd":
        for saved, exact in zip(inputs[2:], _forward(lrn, inputs[1].double()), strict=True):
            saved.copy_(exact)


@implementation("lrn", name="torch", level=BUILT_IN_LEVEL)
def build(lrn: Lrn, target: Target) -> Callable[..., Tensor]:
    """Builds the op from average pooling, as PyTorch's `local_response_norm` does, since there is no kernel."""
    from torch.nn.functional import avg_pool2d

    n, c, h, w = lrn.shape
    cross = lrn.mode == "cross"
    planes = (n, 1, c, h * w) if cross else lrn.shape
    window = (lrn.window, 1 if cross else lrn.window)
    padding = (window[0] // 2, window[1] // 2)
    # An even window gives one result too many; the gradient's windows mirror the forward ones.
    top, left = ((1 - size % 2) * (lrn.direction == "fwd") for size in window)
    bottom, right = top + planes[2], left + planes[3]

    def mean(tensor: Tensor) -> Tensor:
        means = avg_pool2d(tensor.view(planes), window, 1, padding)
        return means[:, :, top:bottom, left:right].reshape(lrn.shape)

    def forward(x: Tensor) -> Tensor:
        return x * (mean(x * x) * lrn.alpha).add_(lrn.k).pow_(-lrn.beta)

    def backward(dy: Tensor, x: Tensor, y: Tensor, scale: Tensor) -> Tensor:
        return (dy * scale.pow(-lrn.beta)).addcmul_(x, mean(dy * y / scale), value=-2 * lrn.alpha * lrn.beta)

    if lrn.direction == "bwd":
        return backward
    if lrn.dtype != "float32" and abs(lrn.beta) > 2:  # The exponent multiplies the rounding of the scale.
        return lambda x: forward(x.float()).to(x.dtype)
    return forward


OP = Op(
    name="lrn",
    summary="Local response normalisation, across channels or within one",
    commands=COMMANDS,
    directions=("fwd", "bwd"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=_common.shrink_first_dimension,
    examples=(
        "lrn -n 2 -c 3 -H 7 -W 6",
        "lrnfp16 -n 2 -c 8 -H 3 -W 4 -m cross -A 0.0001 -K 2",
        "lrnbfp16 -n 2 -c 3 -H 3 -W 4 -m cross -N 4",
        "lrn -n 2 -c 2 -H 5 -W 4 -N 2 -A 0.5 -B 1.5",
    ),
)
