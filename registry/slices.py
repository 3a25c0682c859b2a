"""The trait that lets a large linear case be checked at a fraction of the cost of its reference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from registry.signature import Signature


@dataclass(frozen=True)
class Slices:
    """Slices says that every slice of the only output is the same affine function of that slice of some inputs.

    So a weighted mean of the output's slices is the op applied to that mean of the inputs' slices.
    The op's reference then gets the other inputs as they are, and widens them itself, a piece at a time.
    """

    input_axes: Mapping[str, int]
    """The sliced axis of every such input, by name. A name that the case does not have is ignored."""
    output_axis: int
    resized: Callable[[int], Signature]
    """Returns the same problem with the given number of slices."""
