"""Pooling through PyTorch's own kernels."""

import math
from collections.abc import Callable

from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops.pool.signature import Pool
from registry.target import Target
from registry.tensors import Tensor

# The CPU's backward kernels round after every window, which in 16 bits is exact enough for this many terms.
_MOST_NARROW_TERMS = 4


@implementation("pool", name="torch", level=BUILT_IN_LEVEL)
def build(pool: Pool, target: Target) -> Callable[..., Tensor]:
    """Returns a function that runs PyTorch's pooling, and pads the input itself where the kernels cannot."""
    kernel = _native(pool) if _kernels_can_pad(pool) else _padded_by_hand(pool)
    arrange = pool.outputs()[0].arrange
    if target.kind == "cpu" and pool.dtype != "float32" and _cpu_needs_float32(pool):
        return lambda first, *indices: arrange(kernel(first.float(), *indices).to(first.dtype))
    return lambda *inputs: arrange(kernel(*inputs))


def _cpu_needs_float32(pool: Pool) -> bool:
    has_no_kernel = pool.mode != "max" and len(pool.window) == 3
    return has_no_kernel or (pool.direction == "bwd" and pool.overlap > _MOST_NARROW_TERMS)


def _kernels_can_pad(pool: Pool) -> bool:
    axes = list(zip(pool.shape[2:], pool.window, pool.padding, strict=True))
    if pool.mode != "max" and len(axes) == 3 and any(size < window for size, window, _ in axes):
        return False
    return not pool.overhangs and all(padding <= window // 2 for _, window, padding in axes)


def _native(pool: Pool) -> Callable[..., Tensor]:
    import torch

    rank = len(pool.window)
    geometry = (pool.window, pool.stride, pool.padding)
    if pool.mode == "max":
        forward, backward = f"max_pool{rank}d", f"max_pool{rank}d_with_indices_backward"
        settings: tuple[object, ...] = (*geometry, (1,) * rank, False)
    else:
        forward, backward = f"avg_pool{rank}d", f"avg_pool{rank}d_backward"
        settings = (*geometry, False, pool.mode == "avg_in", None)
    kernel = getattr(torch.ops.aten, forward if pool.direction == "fwd" else backward).default
    if pool.direction == "fwd":
        return lambda x: kernel(x, *settings)
    strides = pool.x.strides
    # ATen takes the gradient's shape and memory format from a tensor that it never reads.
    return lambda dy, *indices: kernel(dy, dy.new_empty_strided(pool.shape, strides), *settings, *indices)


def _padded_by_hand(pool: Pool) -> Callable[..., Tensor]:
    import torch
    from torch.nn.functional import pad

    rank, edges = len(pool.window), pool.edges
    geometry = (pool.window, pool.stride, (0,) * rank)
    if pool.mode == "max" and pool.direction == "fwd":
        largest = getattr(torch.ops.aten, f"max_pool{rank}d").default
        return lambda x: largest(pad(x, edges, value=-math.inf), *geometry)
    if pool.mode == "max":
        flat = (*pool.shape[:2], math.prod(pool.shape[2:]))
        return lambda dy, indices: (
            dy.new_zeros(flat).scatter_add_(2, indices.flatten(2), dy.flatten(2)).view(pool.shape)
        )

    average = getattr(torch.ops.aten, f"avg_pool{rank}d").default
    spread = getattr(torch.ops.aten, f"avg_pool{rank}d_backward").default
    plane = (1, 1, *pool.shape[2:])
    padded_shape = tuple(pad(torch.empty(pool.shape, device="meta"), edges).shape)
    crop = tuple(-edge for edge in edges)

    def without_padding(means: Tensor) -> Tensor:
        if pool.mode == "avg_in":
            return means
        return means / average(pad(means.new_ones(plane), edges), *geometry)

    if pool.direction == "fwd":
        return lambda x: without_padding(average(pad(x, edges), *geometry))
    return lambda dy: pad(
        spread(without_padding(dy), dy.new_empty(padded_shape), *geometry, False, True, None), crop
    )
