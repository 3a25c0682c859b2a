"""A batch normalization problem."""

import math
from dataclasses import dataclass, replace

from registry.op import command_name, with_suffixes
from registry.ops._activations import ACTIVATIONS
from registry.ops._norm_math import WEIGHT_VALUES
from registry.signature import Signature
from registry.tensors import Shape, TensorSpec, layout_strides, logical_layout

NARROW_PARAMETER_COMMANDS = {"bnormfp16fp32": "float16", "bnormbfp16fp32": "bfloat16"}
COMMANDS = with_suffixes("bnorm", "fp16", "bfp16") | NARROW_PARAMETER_COMMANDS
SHORT_FLAGS = {"alpha": "x", "beta": "y", "gamma": "z"}

# No flag sets these. They are PyTorch's defaults, and BOO's.
EPS = 1e-5
MOMENTUM = 0.1

# The terms of these sums share a sign, so the roundings of a running total have one sign too, and grow faster
# than the root of their number. PyTorch's channels-last CPU kernel keeps such a total on each thread.
_TERMS_PER_SLACK = 2048

_DIRECTION_WORDS = {"fwd": "-F 1", "infer": "-F 2", "bwd": "-F 0 -b 1"}


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchNorm(Signature):
    """A BatchNorm is a signature whose `fwd` and `infer` take `(x, scale, bias[, running_mean, running_var][,
    old])`.

    `bwd` takes `(dy, x, scale[, bias][, mean, rstd][, old])`.
    """

    op: str = "batchnorm"
    batch: int
    channels: int
    size: Shape
    layout: str
    spatial: bool
    """Statistics are per channel. Otherwise they are per activation: over the batch alone."""
    saved: bool = False
    """`fwd` returns the mean and inverse deviation, and `bwd` receives them."""
    running: bool = False
    """`fwd` updates running statistics, and `infer` uses them."""
    inverse_variance: bool = False
    """`infer` receives the inverse deviation in place of the running variance."""
    narrow_parameters: bool = False
    """Scale and bias have the dtype of the data, and not float32."""
    alpha: float = 1.0
    beta: float = 0.0
    """The main output is `alpha * result + beta * old`."""
    activation: int = 0
    activation_parameters: tuple[float, ...] = ()

    @property
    def shape(self) -> Shape:
        return (self.batch, self.channels, *self.size)

    @property
    def reduced_dims(self) -> Shape:
        return (0, *range(2, len(self.shape))) if self.spatial else (0,)

    @property
    def count(self) -> int:
        """How many values one statistic is taken over."""
        return self.batch * (math.prod(self.size) if self.spatial else 1)

    @property
    def uses_batch_statistics(self) -> bool:
        return not (self.direction == "infer" and self.running)

    def inputs(self) -> tuple[TensorSpec, ...]:
        dtype = self.dtype if self.narrow_parameters else "float32"
        scale = replace(self._per_feature("scale"), dtype=dtype, values=WEIGHT_VALUES)
        bias = replace(self._per_feature("bias"), dtype=dtype)
        if self.direction == "bwd":
            specs = [self._full("dy"), self._full("x"), scale, *([bias] if self.activation else [])]
            specs += self._saved_statistics()
        else:
            specs = [self._full("x"), scale, bias, *self._running_statistics()]
        return (*specs, self._full("old")) if self.beta else tuple(specs)

    def outputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "infer":
            return (self._full("y"),)
        if self.direction == "fwd":
            return (self._full("y"), *self._saved_statistics(), *self._running_statistics())
        # An activation that is not really fused rounds its gradient before the sums.
        precision = self.dtype if self.activation else ""
        sums = (replace(self._per_feature(name), precision=precision) for name in ("dscale", "dbias"))
        return (self._full("dx"), *sums)

    def _full(self, name: str) -> TensorSpec:
        return self._spec(name, self.shape, self.dtype, layout_strides(self.shape, self.layout))

    def _per_feature(self, name: str) -> TensorSpec:
        """Returns a spec with one value per channel, or else one per activation, laid out as one image is."""
        if self.spatial:
            return self._spec(name, (self.channels,), "float32", (1,))
        return self._spec(name, self.shape[1:], "float32", layout_strides(self.shape, self.layout)[1:])

    def _spec(self, name: str, shape: Shape, dtype: str, strides: Shape) -> TensorSpec:
        terms = self.count if self.uses_batch_statistics else 1
        return TensorSpec(name, shape, dtype, strides, reduction=terms, slack=1 + terms / _TERMS_PER_SLACK)

    def _saved_statistics(self) -> list[TensorSpec]:
        return [self._per_feature("mean"), self._per_feature("rstd")] if self.saved else []

    def _running_statistics(self) -> list[TensorSpec]:
        names = ("running_mean", "running_rstd" if self.inverse_variance else "running_var")
        updated = self.direction == "fwd"
        return [replace(self._per_feature(name), mutated=updated) for name in names if self.running]

    def flops(self) -> int:
        forward, backward = 7 if self.uses_batch_statistics else 4, 9 if self.saved else 12
        per_element = backward if self.direction == "bwd" else forward
        per_element += bool(self.activation) + (self.alpha != 1) + 2 * bool(self.beta)
        return math.prod(self.shape) * per_element

    def command(self) -> str:
        name = command_name(NARROW_PARAMETER_COMMANDS if self.narrow_parameters else COMMANDS, self.dtype)
        words = [f"MIOpenDriver {name} -n {self.batch} -c {self.channels}"]
        words += [f"-{axis} {size}" for axis, size in zip("DHW"[-len(self.size) :], self.size, strict=True)]
        words += [f"-m {int(self.spatial)}", _DIRECTION_WORDS[self.direction]]
        switches = {"-s": self.saved, "-r": self.running, "-I": self.inverse_variance}
        words += [f"{flag} 1" for flag, on in switches.items() if on]
        if self.layout != logical_layout(len(self.shape)):
            words.append(f"-L {self.layout}")
        if (self.alpha, self.beta) != (1, 0):
            words.append(f"-A {self.alpha!r} -B {self.beta!r}")
        if self.activation:
            values = zip(ACTIVATIONS[self.activation].parameters, self.activation_parameters, strict=True)
            words += [f"-f {self.activation}", *(f"-{SHORT_FLAGS[name]} {value!r}" for name, value in values)]
        return " ".join(words)


def shrink(norm: BatchNorm, max_batch: int) -> BatchNorm:
    """Keeps two images where one would leave a single value to take statistics over."""
    small = replace(norm, batch=min(norm.batch, max_batch))
    is_too_small = small.count == 1 and norm.uses_batch_statistics
    return replace(norm, batch=min(norm.batch, 2)) if is_too_small else small
