"""Pooling in float64, one axis at a time."""

import math
from collections.abc import Iterator

from registry.ops._common import generator_from
from registry.ops.pool.signature import Pool
from registry.tensors import Tensor


def _axes(pool: Pool) -> Iterator[tuple[int, int, int]]:
    """Returns every pooled dimension with its window and stride."""
    return zip(range(2, len(pool.shape)), pool.window, pool.stride, strict=True)


def _padded(pool: Pool, tensor: Tensor, value: float) -> Tensor:
    from torch.nn.functional import pad

    return pad(tensor, pool.edges, value=value)


def _window_sums(pool: Pool, x: Tensor) -> Tensor:
    x = _padded(pool, x, 0)
    for dim, window, stride in _axes(pool):
        x = x.unfold(dim, window, stride).sum(-1)
    return x


def _divisor(pool: Pool, like: Tensor) -> Tensor | int:
    if pool.mode == "avg_in":
        return math.prod(pool.window)
    return _window_sums(pool, like.new_ones((1, 1, *pool.shape[2:])))


def _spread(pool: Pool, shares: Tensor) -> Tensor:
    """Adds each window's share to every element in it."""
    for (dim, window, stride), padding in zip(_axes(pool), pool.padding, strict=True):
        size, count = pool.shape[dim], shares.shape[dim]
        total = shares.new_zeros((*shares.shape[:dim], padding + size + window, *shares.shape[dim + 1 :]))
        for tap in range(window):
            total[(slice(None),) * dim + (slice(tap, tap + (count - 1) * stride + 1, stride),)] += shares
        shares = total.narrow(dim, padding, size)
    return shares


def reference(pool: Pool, first: Tensor, indices: Tensor | None = None) -> Tensor:
    """Returns the pooled values, or the gradient of the input, in float64."""
    if indices is not None:
        dx = first.new_zeros(pool.shape).flatten(2)
        return dx.scatter_add_(2, indices.flatten(2), first.flatten(2)).view(pool.shape)
    if pool.direction == "bwd":
        return _spread(pool, first / _divisor(pool, first))
    if pool.mode != "max":
        return _window_sums(pool, first) / _divisor(pool, first)
    y = _padded(pool, first, -math.inf)
    for dim, window, stride in _axes(pool):
        y = y.unfold(dim, window, stride).amax(-1)
    return y


def prepare(pool: Pool, first: Tensor, indices: Tensor | None = None) -> None:
    """Gives max pooling's backward the indices that a forward over random values would have saved."""
    import torch

    if indices is not None:
        x = torch.rand(pool.shape, generator=generator_from(indices), device=indices.device)
        size = pool.shape[2:]
        places = _padded(pool, torch.arange(math.prod(size), device=x.device).view(1, 1, *size), -1)
        kernel = getattr(torch.ops.aten, f"max_pool{len(size)}d_with_indices")
        _, padded_indices = kernel(_padded(pool, x, -1), pool.window, pool.stride)
        indices.copy_(places.take(padded_indices))
    elif pool.mode == "max":
        # Uniform values would give every large window the same maximum. The offset keeps many maxima
        # negative, which exposes padding with zeros.
        normal = torch.randn(pool.shape, generator=generator_from(first), device=first.device)
        first.copy_(normal.sub_(1))
