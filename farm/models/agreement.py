"""Compares a model's results with and without winners, allowing for rounding."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from farm.core import torch_internals

# These limit the relative RMS difference of one op's call and of a whole model, by the dtype of the computation. A
# model's limits are wider, because rounding errors add up over its layers.
CALL_LIMITS = {"float64": 1e-9, "float32": 1e-3, "float16": 5e-3, "bfloat16": 3e-2}
MODEL_LIMITS = {"float64": 1e-8, "float32": 2e-3, "float16": 2e-2, "bfloat16": 1e-1}


class Difference(NamedTuple):
    """A Difference says how far two sets of outputs are from each other."""

    error: float
    """This is the largest relative error of a floating-point output. It is infinite if shapes or dtypes differ."""
    unequal: int
    """This counts the whole numbers and texts, such as tokens, that differ."""


def outputs_of(result: Any) -> list[Tensor | str]:
    """Returns copies of all the tensors, numbers and texts in a result, which are the parts that can be compared."""
    found: list[Tensor | str] = []
    for leaf in torch_internals.tree_leaves(result):
        if isinstance(leaf, numbers.Real) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"):
            leaf = torch.tensor(np.asarray(leaf))
        if isinstance(leaf, Tensor | str):
            found.append(leaf.detach().clone() if isinstance(leaf, Tensor) else leaf)
    return found


def difference(wanted: Sequence[Tensor | str], got: Sequence[Tensor | str]) -> Difference:
    """Compares two lists that `outputs_of` returned."""
    if list(map(_form, wanted)) != list(map(_form, got)):
        return Difference(float("inf"), 0)
    error, unequal = 0.0, 0
    for expected, actual in zip(wanted, got, strict=True):
        if isinstance(expected, Tensor) and isinstance(actual, Tensor) and expected.is_floating_point():
            error = max(error, _relative_error(expected.double(), actual.double()))
        else:
            unequal += int(torch.as_tensor(expected != actual).sum())
    return Difference(error, unequal)


def _form(output: Tensor | str) -> object:
    return (output.shape, output.dtype) if isinstance(output, Tensor) else str


def _relative_error(wanted: Tensor, got: Tensor) -> float:
    finite = wanted.isfinite()
    if not (torch.equal(finite, got.isfinite()) and torch.equal(wanted.isnan(), got.isnan())):
        return float("inf")
    distance = float((wanted - got).where(finite, 0).norm())
    return distance and distance / max(float(wanted.where(finite, 0).norm()), 1e-300)
