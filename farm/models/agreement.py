"""Compares a model's results with and without winners, allowing for rounding."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from farm.core import torch_internals
from farm.measure.bands import bands_of

# These limit the relative RMS difference of one op's call and of a whole model, by the dtype of the computation. A
# model's limits are wider, because rounding errors add up over its layers.
CALL_LIMITS = {"float64": 1e-9, "float32": 1e-3, "float16": 5e-3, "bfloat16": 3e-2}
MODEL_LIMITS = {"float64": 1e-8, "float32": 2e-3, "float16": 2e-2, "bfloat16": 1e-1}
ROUNDING_LIMITS = {"float16": 2**-10, "bfloat16": 2**-7}
"""A call that differs by no more than this, one unit in the last place, has only rounded in another way."""
# A value of this size may be a mask's fill, such as -10,000 in bfloat16. It would hide the errors of all the others.
_LEAST_FILL = 2.0**13

Output = Tensor | str


class Difference(NamedTuple):
    """A Difference says how far two sets of outputs are from each other."""

    error: float
    """This is the largest relative error of a floating-point output. It is infinite if shapes or dtypes differ."""
    unequal: int
    """This counts the whole numbers and texts, such as tokens, that differ."""


def outputs_of(result: Any) -> list[Output]:
    """Returns copies of all the tensors, numbers and texts in a result, which are the parts that can be compared."""
    found: list[Output] = []
    for leaf in torch_internals.tree_leaves(result):
        if isinstance(leaf, Tensor):
            found.append(
                (torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf).detach().clone()
            )
        elif isinstance(leaf, str | bytes):
            found.append(repr(leaf))
        elif isinstance(leaf, numbers.Number) or hasattr(leaf, "__array_interface__"):
            array = np.array(leaf)
            found += outputs_of(torch.from_numpy(array)) if array.dtype.kind in "biufc" else []
        elif isinstance(leaf, Mapping | SimpleNamespace):
            found += outputs_of(dict(leaf) if isinstance(leaf, Mapping) else vars(leaf))
        elif dataclasses.is_dataclass(leaf):
            found += outputs_of([getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)])
    return found


def is_whole(output: Output) -> bool:
    """Says whether an output is a text or holds whole numbers, so that it is either equal to another or not."""
    return not (isinstance(output, Tensor) and output.is_floating_point())


def difference(wanted: Sequence[Output], got: Sequence[Output], *, is_centred: bool = False) -> Difference:
    """Compares two lists that `outputs_of` returned. With `is_centred`, each row's mean is taken away first."""
    if list(map(_form, wanted)) != list(map(_form, got)):
        return Difference(float("inf"), 0)
    error, unequal = 0.0, 0
    for expected, actual in zip(wanted, got, strict=True):
        if isinstance(expected, Tensor) and isinstance(actual, Tensor) and expected.is_floating_point():
            error = max(error, _relative_error(expected.double(), actual.double(), is_centred))
        else:
            unequal += int(torch.as_tensor(expected != actual).sum())
    return Difference(error, unequal)


def _form(output: Output) -> object:
    return (output.shape, output.dtype) if isinstance(output, Tensor) else str


def _relative_error(wanted: Tensor, got: Tensor, is_centred: bool) -> float:
    """Returns the error's norm over the output's. The values beside a fill are also judged by themselves.

    A `Comparison` weighs all elements alike, so its RMS would miss an error in the one large probability of a row.
    """
    finite = wanted.isfinite()
    if not (finite & got.isfinite() | (wanted == got) | wanted.isnan() & got.isnan()).all():
        return math.inf
    if not finite.any():
        return 0.0
    sizes = wanted.where(finite, 0).abs()
    if sizes.max() < _LEAST_FILL:
        return _error_among(finite, wanted, got, is_centred)
    # Even a single fill, which makes no band, would set the spread of its row.
    counts, error = finite & ~((wanted == got) & (sizes == sizes.max())), 0.0
    for band in bands_of(wanted):
        inside = sizes < band.ceiling
        error = max(error, _error_among(counts & inside, wanted, got, is_centred))
        if sizes.where(inside, 0).max() < _LEAST_FILL:
            break
    return error


def _error_among(counts: Tensor, wanted: Tensor, got: Tensor, is_centred: bool) -> float:
    wanted, got = wanted.where(counts, 0), got.where(counts, 0)
    if is_centred and wanted.shape[-1:].numel() > 1:
        row_lengths = counts.sum(-1, keepdim=True).clamp_min(1)
        wanted, got = ((rows - rows.sum(-1, keepdim=True) / row_lengths) * counts for rows in (wanted, got))
    distance = float((wanted - got).norm())
    return distance and distance / max(float(wanted.norm()), 1e-300)
