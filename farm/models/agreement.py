"""Whether a result with winners is the result without them, up to rounding."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from farm.core import torch_internals

# Of the relative RMS difference, by the dtype that was computed in. Rounding adds up over a model's layers.
CALL_LIMITS = {"float64": 1e-9, "float32": 1e-3, "float16": 5e-3, "bfloat16": 3e-2}
MODEL_LIMITS = {"float64": 1e-8, "float32": 2e-3, "float16": 2e-2, "bfloat16": 1e-1}


class Difference(NamedTuple):
    error: float
    """The worst among the floating-point outputs. It is infinite if the outputs differ in form."""
    unequal: int
    """Whole numbers and texts, such as tokens, that differ."""


def outputs_of(result: Any) -> list[Tensor | str]:
    """Copies of all that can be compared."""
    found: list[Tensor | str] = []
    for leaf in torch_internals.tree_leaves(result):
        if isinstance(leaf, numbers.Real) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf"):
            leaf = torch.tensor(np.asarray(leaf))
        if isinstance(leaf, Tensor | str):
            found.append(leaf.detach().clone() if isinstance(leaf, Tensor) else leaf)
    return found


def difference(wanted: Sequence[Tensor | str], got: Sequence[Tensor | str]) -> Difference:
    if list(map(_form, wanted)) != list(map(_form, got)):
        return Difference(float("inf"), 0)
    error, unequal = 0.0, 0
    for a, b in zip(wanted, got, strict=True):
        if isinstance(a, Tensor) and isinstance(b, Tensor) and a.is_floating_point():
            error = max(error, _relative_error(a.double(), b.double()))
        else:
            unequal += int(torch.as_tensor(a != b).sum())
    return Difference(error, unequal)


def _form(output: Tensor | str) -> object:
    return (output.shape, output.dtype) if isinstance(output, Tensor) else str


def _relative_error(wanted: Tensor, got: Tensor) -> float:
    finite = wanted.isfinite()
    if not (torch.equal(finite, got.isfinite()) and torch.equal(wanted.isnan(), got.isnan())):
        return float("inf")
    distance = float((wanted - got).where(finite, 0).norm())
    return distance and distance / max(float(wanted.where(finite, 0).norm()), 1e-300)
