"""The formulas that every normalization shares, and inputs on which their mistakes show."""

import math

from registry.errors import Unsupported
from registry.tensors import Shape, Tensor

DEFAULT_EPS = 1e-5

# Weights stay clear of zero, where they would hide the element that they scale.
WEIGHT_VALUES = (0.5, 1.5)


def refuse_single_values(count: int) -> None:
    """Raises `Unsupported` for statistics over one value, where PyTorch fails or returns rounding noise."""
    if count == 1:
        raise Unsupported("PyTorch needs more than one value to take statistics over")


def moments(x: Tensor, dims: Shape) -> tuple[Tensor, Tensor]:
    """Returns the mean and the biased variance over `dims`, which are kept with size 1."""
    mean = x.mean(dims, keepdim=True)
    return mean, (x - mean).square_().mean(dims, keepdim=True)


def statistics(x: Tensor, dims: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """Returns the mean and the inverse standard deviation over `dims`, which are kept with size 1."""
    mean, variance = moments(x, dims)
    return mean, (variance + eps).rsqrt()


def input_gradient(weighted_dy: Tensor, normalized: Tensor, rstd: Tensor, dims: Shape) -> Tensor:
    """Returns the gradient of a normalization over `dims` with respect to its input."""
    slope = (weighted_dy * normalized).mean(dims, keepdim=True)
    return (weighted_dy - weighted_dy.mean(dims, keepdim=True)).sub_(normalized * slope).mul_(rstd)


def vary_groups(x: Tensor, dims: Shape, eps: float, dy: Tensor | None = None) -> None:
    """Gives each group of uniform values its own mean and spread, in place.

    Large uniform groups all have the same statistics, so a wrong axis or a skipped mean would pass in
    16 bits. The variance becomes 3 to 27 times eps, so that eps matters too. `dy` gets a mean and a part
    that follows `x`: without them the two correction terms of the gradient vanish as groups grow.
    """
    import torch

    phase = x.sum(dims, keepdim=True, dtype=torch.float32) * 100

    def wave(frequency: int) -> Tensor:
        return (phase * frequency).sin()

    if dy is not None:
        dy.addcmul_(x, 0.75 * wave(5)).add_(0.5 * wave(7))
    # A lower unit would leave float16 few normal numbers, and a higher one would overflow it.
    unit = math.sqrt(min(max(eps, 1e-6), 1.0))
    x.add_(0.4 + 0.6 * wave(2)).mul_(unit * (6 + 3 * wave(3)))
