"""Recognises a form of call.

Two calls have the same form if their tensors have the same shapes, strides, dtypes and device, and their other
arguments are equal.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import call, itemgetter
from typing import Any, NamedTuple

from torch import Tensor

from farm.apply_runtime.guarded_kernel import GuardedKernel
from farm.apply_runtime.winners import LoadedWinner
from farm.core.torch_internals import TensorGuards

Picker = Callable[[Sequence[Any]], tuple[Any, ...]]


class Route(NamedTuple):
    """A Route recognises one form of call, and holds what to run for it.

    Every part of the comparison is native code, because each call pays for it.
    """

    length: int
    constants_of: Picker
    constants: tuple[Any, ...]
    keywords: Mapping[str, Any]
    tensors_of: Picker
    are_alike: Callable[..., bool]
    """This says whether tensors have the shapes, strides, dtypes and device that those of the first call had."""
    substitute: GuardedKernel | None
    """This runs in place of the call. It takes only the tensors among the call's arguments."""
    saved_us: float
    winners: tuple[LoadedWinner, ...]


NO_ROUTES: list[Route] = []
"""This list stands for the routes of a shape that no winner has."""


def make_tensor_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Returns a function that tests whether other tensors have the same shapes, strides, dtypes and device.

    It uses the guards of `torch.compile`, which keep no reference to a tensor.
    """

    def guard(*tensors: Tensor) -> Callable[..., bool]:
        return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    if len(set(map(id, tensors))) == len(tensors):
        return guard(*tensors)
    # A single guard refuses a tensor that is passed twice, so each tensor gets its own.
    checks = list(map(guard, tensors))
    return lambda *others: all(map(call, checks, others))


def make_picker(positions: Sequence[int]) -> Picker:
    """Returns a function that picks these positions as a tuple.

    `itemgetter` alone gives a tuple only for two or more.
    """
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
