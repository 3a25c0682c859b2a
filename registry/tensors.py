"""Descriptions of an op's tensors, free of torch so that parsing and planning stay light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from registry.dtypes import DTYPES
from registry.errors import ParseError

if TYPE_CHECKING:
    from torch import Tensor
else:
    Tensor = Any  # This lets an op annotate its hooks without importing torch.

Shape = tuple[int, ...]

MAX_RANK = 16
MAX_ELEMENTS = 2**48
"""The limit on the elements of one tensor, and on the storage that its strides span."""
_LOGICAL_LAYOUTS = {3: "NCH", 4: "NCHW", 5: "NCDHW"}


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """A TensorSpec describes one input or output: its logical shape, and its layout as strides."""

    name: str
    shape: Shape
    dtype: str
    strides: Shape = ()
    """The strides in elements. If they are left out, the tensor is contiguous."""

    values: tuple[float, float] = (-1.0, 1.0)
    """Inputs: sampled uniformly from this range; for an integer dtype both ends are included."""
    mutated: bool = False
    """Inputs: the op may overwrite it. Its new value is checked by also being an output."""

    reduction: int = 1
    """Outputs: how many terms are accumulated into one element. The tolerance grows with its root."""
    slack: float = 1.0
    """Outputs: how far accepted algorithms amplify the accumulator's rounding, as Winograd's does."""
    precision: str = ""
    """Outputs: the dtype whose rounding bounds the accuracy, where that is coarser than `dtype`."""
    any_layout: bool = False
    """Outputs: the command does not ask for a layout, so strides are not checked."""
    partial_sums: int = 1
    """Outputs: accepted kernels may split the sum into this many parts, and add those in the output's dtype."""
    has_own_memory: bool = False
    """Outputs: it may be neither a view of an input nor a broadcast."""

    offset: int = field(default=0, compare=False, repr=False)
    """Inputs: the storage offset in elements, which decides the alignment. It is no part of a key."""

    def __post_init__(self) -> None:
        if not self.strides:
            object.__setattr__(self, "strides", dense_strides(self.shape))

    @property
    def is_weight(self) -> bool:
        """Whether a model would hold this input as a parameter, judged by its name."""
        return self.name in ("w", "weight", "mat2")

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """The number of storage elements that the strides span."""
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def bytes(self) -> int:
        """The number of bytes that reading or writing the tensor once must move."""
        return min(self.elements, self.extent) * DTYPES[self.dtype].bytes

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Returns whether these strides give this layout. A dimension of size 1 may have any stride."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or wanted == actual for size, wanted, actual in pairs)

    def has_layout(self, layout: str) -> bool:
        return self.has_strides(layout_strides(self.shape, layout))

    def transposed(self) -> Self:
        """Returns this spec with its last two dimensions exchanged."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def arrange(self, tensor: Tensor) -> Tensor:
        """Returns the tensor in this layout. It is copied only if it has another layout."""
        strides = tensor.stride()
        if strides == self.strides or self.has_strides(strides):
            return tensor
        return tensor.new_empty_strided(self.shape, self.strides).copy_(tensor)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Returns the strides of a packed tensor whose dimensions lie in memory in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for dimension in reversed(range(len(shape)) if order is None else order):
        strides[dimension] = step
        step *= shape[dimension]
    return tuple(strides)


def store_values(tensor: Tensor, values: Tensor) -> None:
    """Copies values in, once for each element that broadcasting repeats."""
    once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    tensor[once].copy_(values.reshape(tensor.shape)[once])


def logical_layout(rank: int) -> str:
    """Returns the layout name, such as NCHW, of a contiguous tensor of rank 3 to 5."""
    return _LOGICAL_LAYOUTS[rank]


def checked_layout(layout: str | None, rank: int, flag: str) -> str:
    """Checks and returns the layout that a flag gave, or returns the contiguous one if it gave none."""
    letters = logical_layout(rank)
    if layout is None:
        return letters
    if sorted(layout) != sorted(letters):
        raise ParseError(f"{flag} {layout} does not fit a tensor of rank {rank}; use an order of {letters}")
    return layout


def layout_strides(shape: Sequence[int], layout: str) -> Shape:
    """Returns the strides of a packed tensor in a layout such as NHWC."""
    letters = logical_layout(len(shape))
    return dense_strides(shape, [letters.index(letter) for letter in layout])
