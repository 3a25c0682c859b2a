"""Varies given tensors in place, and keeps as much as possible of what a kernel may rely on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from registry.tensors import TensorSpec

Variation = Callable[[Tensor, torch.Generator], None]

_MOST_KNOTS = 4096
_ALIGNMENT = 256
_LEAST_POWER, _MOST_POWER = 1.2, 1.6
_NEAR_ONE = 0.01


def copy_of(tensor: Tensor, device: Any = None) -> Tensor:
    """Returns a copy with the same strides and the same alignment, even if its elements overlap."""
    extent = TensorSpec("", tuple(tensor.shape), "", tensor.stride()).extent
    offset = int(tensor.storage_offset()) % _ALIGNMENT
    memory = torch.zeros(offset + extent, dtype=tensor.dtype, device=device or tensor.device)
    memory[offset:] = tensor.detach().as_strided((extent,), (1,))
    return memory.as_strided(tensor.shape, tensor.stride(), offset).detach()


def _keeping_order(tensor: Tensor, generator: torch.Generator) -> None:
    """Keeps range, signs, zeros, infinities, order and equal elements, and so symmetry, masks and triangles too."""
    if not tensor.is_floating_point() or (own := _writable(tensor)) is None:
        return
    values = own.double()
    if _is_normalised(values):
        own.copy_(
            values.roll(
                1 + int(torch.randint(values.shape[-1] - 1, (), generator=generator, device="cpu")), -1
            )
        )
        return
    power = _LEAST_POWER + (_MOST_POWER - _LEAST_POWER) * float(
        torch.rand((), generator=generator, device="cpu")
    )
    sizes = values.abs().contiguous()
    moves = sizes.isfinite() & (sizes > 0)
    for side in (moves & (values > 0), moves & (values < 0)):
        sizes[side] = _move_in_rank(sizes[side], power)
    is_whole = torch.equal(values, values.round())
    own.copy_((sizes.round() if is_whole else sizes).copysign(values))


def _move_in_rank(sizes: Tensor, power: float) -> Tensor:
    """Moves every value down among the others, by a rising function that leaves the least and the greatest alone."""
    if not len(sizes):
        return sizes
    knots = torch.cat([sizes[:: 1 + len(sizes) // _MOST_KNOTS], torch.stack(sizes.aminmax())]).unique()
    if (last := len(knots) - 1) < 2:
        return sizes
    below = (torch.searchsorted(knots, sizes, right=True) - 1).clamp_(max=last - 1)
    ranks = below + (sizes - knots[below]) / (knots[below + 1] - knots[below])
    ranks = last * (ranks / last) ** power
    below = ranks.long().clamp_(max=last - 1)
    return torch.lerp(knots[below], knots[below + 1], ranks - below)


def _is_normalised(values: Tensor) -> bool:
    """Says whether each row holds probabilities or their logarithms, or has a length of 1."""
    if not values.dim() or values.shape[-1] < 2:
        return False
    totals = (terms.sum(-1) for terms in (values, values.exp(), values.square()))
    return any(bool(((total - 1).abs() < _NEAR_ONE).all()) for total in totals)


def _shuffling(tensor: Tensor, generator: torch.Generator) -> None:
    """Keeps the values and changes their places. Sorted integers stay, since they may be offsets."""
    flat = tensor.flatten()
    if tensor.is_floating_point() or not bool((flat[1:].long() >= flat[:-1].long()).all()):
        _shuffle(tensor, generator)


def _shrinking(tensor: Tensor, generator: torch.Generator) -> None:
    """Changes even a tensor whose elements are all equal, such as that of `torch.ones`."""
    _shuffle(tensor, generator)
    if tensor.is_floating_point() and (own := _writable(tensor)) is not None:
        factors = torch.empty(own.shape, device="cpu").uniform_(0.5, 1.0, generator=generator)
        own.copy_(own.double() * factors.to(own.device))


def _shuffle(tensor: Tensor, generator: torch.Generator) -> None:
    if (own := _writable(tensor)) is not None:
        order = torch.randperm(own.numel(), generator=generator, device="cpu").to(own.device)
        own.copy_(own.flatten()[order].view(own.shape))


def _writable(tensor: Tensor) -> Tensor | None:
    """Returns a view without the repeats of a broadcast, or None for packed values, which torch cannot convert."""
    if "_x2" in str(tensor.dtype):
        return None
    return tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


VARIATIONS: tuple[Variation, ...] = (_keeping_order, _shuffling, _shrinking)
"""The mildest comes first."""
