"""Softmax and log-softmax.

Both directions give `alpha * result + beta * old`. `-a 0` and `-a 1` are the same case, and `-a 2` is log-softmax.
`-m 1` runs over the channels, and `-m 0` over each whole image.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from registry.flags import Flag, FlagTable, one_of, real
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, with_suffixes
from registry.ops import _common
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec, layout_strides

COMMANDS = with_suffixes("softmax", "fp16", "bfp16")
FLAGS = FlagTable(
    *_common.nchw_flags(),
    _common.BOTH_DIRECTIONS,
    Flag("a", "algorithm", 1, one_of(0, 1, 2)),
    Flag("m", "mode", 1, one_of(0, 1)),
    Flag("A", "alpha", 1.0, real),
    Flag("B", "beta", 0.0, real),
    Flag("L", "layout", "nchw", one_of("nchw", "nhwc")),
)

_LOGITS = (-4.0, 4.0)
# With a mean of 0, the gradient's sum over a long row would vanish beside its other term.
_GRADIENTS = (-0.5, 1.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Softmax(Signature):
    """A Softmax is the signature of `fwd(x[, old])` or `bwd(dy, y[, old])`.

    Both give `alpha * result + beta * old`, and take `old` only if beta is not 0.
    """

    op: str = "softmax"
    shape: Shape
    log: bool = False
    per_image: bool = False
    """Whether the softmax runs over channels, height and width together, and not over channels alone."""
    alpha: float = 1.0
    beta: float = 0.0
    layout: str = "NCHW"

    @property
    def axes(self) -> Shape:
        return (1, 2, 3) if self.per_image else (1,)

    def _spec(self, name: str, values: tuple[float, float] = (-1.0, 1.0)) -> TensorSpec:
        return TensorSpec(name, self.shape, self.dtype, layout_strides(self.shape, self.layout), values)

    @property
    def _row_length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    def inputs(self) -> tuple[TensorSpec, ...]:
        size = 1.0 if self.log else 1 / self._row_length  # A larger `old` would hide errors in the result.
        old = (self._spec("old", (-size, size)),) if self.beta else ()
        if self.direction == "fwd":
            return (self._spec("x", _LOGITS), *old)
        return (self._spec("dy", _GRADIENTS), self._spec("y", _LOGITS), *old)

    def outputs(self) -> tuple[TensorSpec, ...]:
        return (replace(self._spec("y" if self.direction == "fwd" else "dx"), reduction=self._row_length),)

    def flops(self) -> int:
        return (5 if self.direction == "fwd" else 4) * math.prod(self.shape)

    def command(self) -> str:
        words = [_common.nchw_command(COMMANDS, self.dtype, self.shape)]
        words.append(f"-a {2 if self.log else 1} -m {0 if self.per_image else 1}")
        if (self.alpha, self.beta) != (1, 0):
            words.append(f"-A {self.alpha} -B {self.beta}")
        if self.layout != "NCHW":
            words.append(f"-L {self.layout}")
        return " ".join([*words, _common.FORW[self.direction]])


def parse(command: Command) -> list[Softmax]:
    """Returns the cases of a `softmax` command."""
    _common.note_unlogged_bfloat16(command)
    shape = _common.nchw_shape(command)
    has_pixels = shape[2] * shape[3] > 1
    return _common.nchw_cases(
        Softmax,
        command,
        log=command["algorithm"] == 2,
        per_image=command["mode"] == 0 and has_pixels,
        alpha=command["alpha"],
        beta=command["beta"],
        layout=command["layout"].upper() if has_pixels and shape[1] > 1 else "NCHW",
    )


def _forward(softmax: Softmax, x: Tensor) -> Tensor:
    shifted = x - x.amax(softmax.axes, keepdim=True)
    logarithm = shifted - shifted.exp().sum(softmax.axes, keepdim=True).log()
    return logarithm if softmax.log else logarithm.exp()


def reference(softmax: Softmax, *inputs: Tensor) -> Tensor:
    """Returns the softmax, or its gradient, in float64."""
    if softmax.direction == "fwd":
        result = _forward(softmax, inputs[0])
    elif softmax.log:
        dy, y = inputs[:2]
        result = dy - y.exp() * dy.sum(softmax.axes, keepdim=True)
    else:
        dy, y = inputs[:2]
        result = y * (dy - (dy * y).sum(softmax.axes, keepdim=True))
    return softmax.alpha * result + (softmax.beta * inputs[-1] if softmax.beta else 0)


def prepare(softmax: Softmax, *inputs: Tensor) -> None:
    """Turns the y that a backward pass reads into the output of a forward pass."""
    if softmax.direction == "bwd":
        inputs[1].copy_(_forward(softmax, inputs[1].double()))


@implementation("softmax", name="torch", level=BUILT_IN_LEVEL)
def build(softmax: Softmax, target: Target) -> Callable[..., Tensor]:
    """Returns a function that runs the case with PyTorch's softmax or its backward."""
    import torch

    # The kernels want contiguous tensors, so they get views in memory order.
    channels_last = softmax.layout == "NHWC"
    n, c, h, w = softmax.shape
    stored = (n, h, w, c) if channels_last else (n, c, h, w)
    rows = (n, c * h * w) if softmax.per_image else (n * h * w, c) if channels_last or h * w == 1 else stored
    forward = torch.log_softmax if softmax.log else torch.softmax
    backward = torch._log_softmax_backward_data if softmax.log else torch._softmax_backward_data

    def as_rows(tensor: Tensor) -> Tensor:
        return (tensor.permute(0, 2, 3, 1) if channels_last else tensor).reshape(rows)

    def finish(result: Tensor, old: Tensor | None) -> Tensor:
        result = result.view(stored).permute(0, 3, 1, 2) if channels_last else result.view(stored)
        return _common.blend(result, softmax.alpha, softmax.beta, old)

    if softmax.direction == "fwd":
        return lambda x, old=None: finish(forward(as_rows(x), 1), old)
    return lambda dy, y, old=None: finish(backward(as_rows(dy), as_rows(y), 1, y.dtype), old)


OP = Op(
    name="softmax",
    summary="Softmax and log-softmax, over channels or whole images",
    commands=COMMANDS,
    directions=("fwd", "bwd"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=_common.shrink_first_dimension,
    examples=(
        "softmax -n 3 -c 7 -H 4 -W 5",
        "softmaxfp16 -n 3 -c 40 -H 1 -W 1 -a 2",
        "softmaxbfp16 -n 2 -c 6 -H 3 -W 5 -L NHWC -A 2 -B 0.5",
        "softmax -n 2 -c 3 -H 4 -W 5 -m 0 -a 2 -L NHWC",
    ),
)
