"""Makes the values that real models produce and that mild random ones lack.

Each set changes one input of an ordinary draw. Most map a value to a value and leave zeros alone, so a structure that a
kernel may rely on survives, such as symmetry, a triangle, or the two equal halves of a table of cosines.

What an input is for is learned by watching one call of PyTorch's kernel. Any other input of one sign, whole numbers,
unit vectors and 8-bit floats stay as they are.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from farm.measure.input_uses import InputUses

_MOST_VARIED_INPUTS = 3
_MOST_SAMPLED = 1 << 16
_LARGE_RMS, _OUTLIER, _FAR_BELOW_ZERO = 50.0, 500.0, -200.0
_ELEMENTS_PER_OUTLIER = 1000
# A larger mean would leave too few bits for the differences between the elements.
_LARGE_MEANS = {torch.float16: 100.0, torch.bfloat16: 20.0}
_LARGE_MEAN_IN_FLOAT32 = 1000.0
_UNIFORM_DEVIATION = 12**-0.5

Change = Callable[[Tensor], Tensor]


class HardValues(NamedTuple):
    """HardValues says how to change one input."""

    name: str
    position: int
    change: Change
    """This returns the new values for the ordinary ones."""
    is_prepared_again: bool = True
    """If this is true, the op then computes again what depends on the input, such as saved statistics."""


def hard_values(
    inputs: Sequence[Tensor], updated: Sequence[bool], uses: InputUses, *, may_add_signs: bool
) -> Iterator[HardValues]:
    """Yields the sets that suit these ordinary inputs.

    With `may_add_signs`, an input from `torch.rand` counts as any number, since authors use it for that too.
    """
    varied = 0
    for position, tensor in enumerate(inputs):
        if tensor.dtype == torch.bool:
            yield from _masks(position, tensor)
        elif not tensor.is_floating_point():
            yield from _indices(position, tensor, uses)
        elif tensor.element_size() > 1 and tensor.numel() > 1:
            sample = tensor.flatten()[:_MOST_SAMPLED].float()
            is_uniform = may_add_signs and _is_from_rand(sample)
            if _are_probabilities(tensor):
                yield HardValues("probabilities of zero", position, _with_zero_probabilities)
            elif not updated[position] and (bool((sample == 1).all()) or not sample.any()):
                yield HardValues("weights that have left their initial values", position, _trained)
            elif is_uniform or _is_any_number(tensor, sample):
                if is_uniform:
                    yield HardValues("both signs", position, _with_both_signs)
                if varied < _MOST_VARIED_INPUTS and (tensor.dim() > 1 or not varied):
                    yield from _magnitudes(position, tensor, sample, is_uniform)
                    varied += 1
            if position in uses.logits:
                yield HardValues("masked logits of -inf", position, _with_masked_logits)
            if position in uses.scores and tensor.dim() > 1:
                yield HardValues("skewed routing", position, _favouring_two_columns)


def with_a_nan(tensor: Tensor) -> Tensor:
    """Returns the values with NaN as their first element."""
    changed = tensor.clone(memory_format=torch.contiguous_format)
    changed.view(-1)[0] = math.nan
    return changed


def _magnitudes(position: int, tensor: Tensor, sample: Tensor, is_uniform: bool) -> Iterator[HardValues]:
    signed = _with_both_signs if is_uniform else Tensor.float
    rms = float(signed(sample).square().mean().sqrt())
    sizes = (signed(sample) / rms).abs().sort().values
    smallest_outlier, median = (
        float(sizes[-1 - len(sizes) // _ELEMENTS_PER_OUTLIER]),
        float(sizes[len(sizes) // 2]),
    )
    mean = _LARGE_MEANS.get(tensor.dtype, _LARGE_MEAN_IN_FLOAT32)

    def mapped(name: str, function: Change) -> HardValues:
        """The function takes values with an RMS of 1."""
        return HardValues(
            name, position, lambda old: function(signed(old).float() / rms).masked_fill_(old == 0, 0)
        )

    yield mapped("large values", lambda unit: unit * _LARGE_RMS)
    yield mapped(
        "outliers",
        lambda unit: torch.where(unit.abs() >= smallest_outlier, unit.sign() * _OUTLIER, unit * rms),
    )
    yield mapped("a large mean", lambda unit: unit + mean)
    yield mapped("all negative values", lambda unit: _FAR_BELOW_ZERO - 4 * unit.abs())
    yield mapped("zeros", lambda unit: (unit * rms).masked_fill_(unit.abs() < median, 0))
    is_symmetric = (
        tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] and torch.equal(tensor, tensor.mT)
    )
    if _row_axis(tensor) and not is_symmetric:
        yield HardValues("rows of zeros", position, lambda old: _with_rows_filled(old, 0))


def _indices(position: int, tensor: Tensor, uses: InputUses) -> Iterator[HardValues]:
    """Other integers, such as lengths and offsets, must agree with the sizes, and so stay as they are."""
    if tensor.numel() < 2:
        return
    ignored = uses.ignored_labels.get(position)
    if ignored is not None and position not in uses.indices and tensor.dtype.is_signed:
        yield HardValues(
            f"labels of {ignored}, which are ignored", position, lambda old: _padded(old, ignored)
        )
    is_index = position in uses.indices | uses.compared | uses.ignored_labels.keys()
    is_sorted = tensor.dim() == 1 and bool((tensor[1:] >= tensor[:-1]).all())
    if is_index and not is_sorted and position not in uses.overwritten_places:
        yield HardValues("repeated indices", position, _repeated)


def _masks(position: int, mask: Tensor) -> Iterator[HardValues]:
    """A kernel may take a triangular mask for granted, as a causal one does."""
    if _row_axis(mask):
        ones = torch.ones_like(mask)
        if not any(torch.equal(mask, part) for at in (0, 1) for part in (ones.tril(-at), ones.triu(at))):
            for value in (False, True):
                name = f"rows that are all {value}"
                yield HardValues(name, position, lambda old, fill=value: _with_rows_filled(old, fill), False)  # type: ignore[misc]


def _is_any_number(tensor: Tensor, sample: Tensor) -> bool:
    """Inputs of one sign, whole numbers and unit vectors were made so on purpose, and so are left alone."""
    if not (sample.min() < 0 < sample.max() and sample.isfinite().all()) or torch.equal(
        sample, sample.round()
    ):
        return False
    first_row = tensor[(0,) * (tensor.dim() - 1)]  # It usually decides, without a float64 copy of the rest.
    norms = (torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float64) for rows in (first_row, tensor))
    return not all(_are_all_one(found, tensor) for found in norms)


def _is_from_rand(sample: Tensor) -> bool:
    values = sample[sample != 0]
    if len(values) < 2 or values.min() < 0 or values.max() > 1 or bool((values == 1).all()):
        return False
    chance = len(values) ** -0.5  # These are four deviations of the two estimates, and a little for rounding.
    is_centred = abs(float(values.mean()) - 0.5) < 1.2 * chance + 0.02
    return is_centred and abs(float(values.std()) - _UNIFORM_DEVIATION) < 0.55 * chance + 0.02


def _are_probabilities(tensor: Tensor) -> bool:
    return (
        tensor.shape[-1] > 1
        and bool(tensor.min() >= 0)
        and _are_all_one(tensor.sum(-1, dtype=torch.float64), tensor)
    )


def _are_all_one(totals: Tensor, tensor: Tensor) -> bool:
    return bool(((totals - 1).abs() < max(4 * torch.finfo(tensor.dtype).eps, 1e-4)).all())


def _with_both_signs(tensor: Tensor) -> Tensor:
    return (2 * tensor.float() - 1).masked_fill_(tensor == 0, 0)


def _with_zero_probabilities(tensor: Tensor) -> Tensor:
    kept = tensor.double().masked_fill(tensor < tensor.median(-1, keepdim=True).values, 0)
    return kept / kept.sum(-1, keepdim=True)


def _trained(tensor: Tensor) -> Tensor:
    steps = torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu") - 0.5
    return tensor + steps.to(tensor.device)


def _row_axis(tensor: Tensor) -> int:
    """Returns the last axis that is longer than 1, along which a row lies. It is 0 if there is only one row."""
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
    return axes[-1] if len(axes) > 1 else 0


def _by_rows(tensor: Tensor, change: Callable[[Tensor], object]) -> Tensor:
    """Returns a copy that `change` has updated, to which it was given as a matrix of rows."""
    copy = tensor.clone(memory_format=torch.contiguous_format)
    change(copy.view(-1, tensor.shape[axis] if (axis := _row_axis(tensor)) else tensor.numel()))
    return copy


def _with_rows_filled(tensor: Tensor, value: float) -> Tensor:
    return _by_rows(tensor, lambda rows: rows[1::4].fill_(value))


def _with_masked_logits(tensor: Tensor) -> Tensor:
    """Some rows lose their start, so that a kernel that goes block by block first sees only -inf."""

    def mask(rows: Tensor) -> None:
        half = rows.shape[1] // 2
        rows[::2, :half] = rows[1::2, half + 1 :] = -math.inf

    return _by_rows(tensor, mask)


def _favouring_two_columns(tensor: Tensor) -> Tensor:
    """Both get over every other element, and keep their distance from each other."""
    spread = float(tensor.max() - tensor.min())
    return _by_rows(tensor, lambda rows: rows[:, :2].add_(1.25 * spread))


def _padded(labels: Tensor, ignored: int) -> Tensor:
    changed = labels.clone(memory_format=torch.contiguous_format)
    changed.view(-1)[1::2] = ignored
    return changed


def _repeated(indices: Tensor) -> Tensor:
    """Whole rows are repeated, because the indices within one, such as a token's experts, may have to differ."""
    changed = indices.clone(memory_format=torch.contiguous_format)
    rows = changed.squeeze()
    rows[1::2] = rows[0].clone()
    return changed
