"""Lists the ways in which a case's tensors could be cut into slices. A trial decides which of them is sound."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from registry import Signature
from registry.catalog import op_named

_MOST_GUESSES = 16
_SHRUNK_BATCH = 2


@dataclass(frozen=True)
class Slicing:
    """This claims that each slice of the outputs depends only on the same slice of some inputs."""

    extent: int
    input_axes: tuple[int | None, ...]
    """An input whose axis is None is needed whole by every slice."""
    output_axis: int
    resized: Callable[[int], Signature]
    """This gives the signature that the reference needs for a slice of that length."""
    is_declared: bool = False
    """The op itself makes the claim, and its reference widens the whole inputs a piece at a time."""


def possible_slicings(signature: Signature) -> list[Slicing]:
    """Returns the slicings that the shapes allow, the most trusted first."""
    guesses = itertools.islice(_guessed(signature), _MOST_GUESSES)
    return [*_declared(signature), *_by_batch(signature), *guesses]


def _declared(signature: Signature) -> Iterator[Slicing]:
    hook = op_named(signature.op).slices
    if hook and (slices := hook(signature)):
        shape = signature.output_shape
        axes = tuple(slices.input_axes.get(spec.name) for spec in signature.inputs())
        axis = slices.output_axis % len(shape)
        yield Slicing(shape[axis], axes, axis, slices.resized, is_declared=True)


def _by_batch(signature: Signature) -> Iterator[Slicing]:
    """The tensors that `--max-batch` shrinks are the ones to slice."""
    shrink = op_named(signature.op).shrink
    if shrink is None or (extent := _common_extent(signature, 0)) <= _SHRUNK_BATCH:
        return
    small = shrink(signature, _SHRUNK_BATCH)
    if _common_extent(small, 0) != _SHRUNK_BATCH or len(small.inputs()) != len(signature.inputs()):
        return
    pairs = list(zip(signature.inputs(), small.inputs(), strict=True))
    if all(whole.shape in (part.shape, (extent, *part.shape[1:])) for whole, part in pairs):
        axes = tuple(None if whole.shape == part.shape else 0 for whole, part in pairs)
        yield Slicing(extent, axes, 0, lambda length: shrink(signature, length))


def _guessed(signature: Signature) -> Iterator[Slicing]:
    """Any input that is as long as the outputs along an axis may have to be sliced with them."""
    specs = signature.inputs()
    for axis in range(len(signature.output_shape)):
        if (extent := _common_extent(signature, axis)) < 2:
            continue
        matching = [index for index, spec in enumerate(specs) if spec.shape[axis : axis + 1] == (extent,)]
        for count in range(len(matching), 0, -1):
            for chosen in itertools.combinations(matching, count):
                axes = tuple(axis if index in chosen else None for index in range(len(specs)))
                yield Slicing(extent, axes, axis, lambda length: signature)


def _common_extent(signature: Signature, axis: int) -> int:
    """Returns the size that all outputs have along the axis, or 0 if they differ."""
    extents = {spec.shape[axis] if axis < len(spec.shape) else 0 for spec in signature.outputs()}
    return extents.pop() if len(extents) == 1 else 0
