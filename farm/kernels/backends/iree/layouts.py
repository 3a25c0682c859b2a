"""IREE's tensors are packed and row-major. These views turn such storage into a tensor with strides, and back.

Both directions are traced into the program, so IREE pays for a layout as any other backend does.
"""

from itertools import pairwise

import torch
from torch import Tensor

from registry import TensorSpec, Unsupported
from registry.tensors import Shape, dense_strides


def stored_shape(spec: TensorSpec) -> Shape:
    """Returns the dimensions in memory order. A layout with gaps or broadcasts is stored flat."""
    order = _memory_order(spec)
    if _is_packed(spec):
        return tuple(spec.shape[dim] for dim in order)
    levels = _levels(spec)
    return (levels[0][0] * levels[0][1] if levels else 1,)


def from_storage(storage: Tensor, spec: TensorSpec) -> Tensor:
    """Returns a view of the storage with the spec's shape and strides."""
    order = _memory_order(spec)
    if not _is_packed(spec):
        for size, stride in _levels(spec):
            storage = storage[..., : size * stride].unflatten(-1, (size, stride))
        storage = storage[..., 0].view([spec.shape[dim] if spec.strides[dim] else 1 for dim in order])
    return _permute(storage, [order.index(dim) for dim in range(len(order))], spec.shape)


def to_storage(tensor: Tensor, spec: TensorSpec) -> Tensor:
    """Returns the tensor's values in the stored shape, whatever its own strides are. Gaps hold zeros."""
    order = _memory_order(spec)
    tensor = _permute(tensor, order, tuple(spec.shape[dim] for dim in order))
    if _is_packed(spec):
        return tensor
    levels = _levels(spec)
    tensor = tensor[tuple(slice(None if spec.strides[dim] else 1) for dim in order)]
    tensor = tensor.reshape(*(size for size, _ in levels), 1)
    for _, stride in reversed(levels):
        gap = stride - tensor.shape[-1]
        tensor = (torch.constant_pad_nd(tensor, (0, gap)) if gap else tensor).flatten(-2)
    return tensor


def _permute(tensor: Tensor, order: list[int], shape: Shape) -> Tensor:
    tensor = tensor if order == sorted(order) else tensor.permute(order)
    return tensor if tensor.shape == shape else tensor.expand(shape)


def _memory_order(spec: TensorSpec) -> list[int]:
    dims = range(len(spec.shape))
    if 0 in spec.shape or spec.has_strides(dense_strides(spec.shape)):
        return list(dims)
    return sorted(dims, key=lambda dim: -spec.strides[dim])


def _is_packed(spec: TensorSpec) -> bool:
    return 0 in spec.shape or spec.has_strides(dense_strides(spec.shape, _memory_order(spec)))


def _levels(spec: TensorSpec) -> list[tuple[int, int]]:
    """Returns the size and stride of each dimension that takes up memory, outermost first."""
    pairs = [(spec.shape[dim], spec.strides[dim]) for dim in _memory_order(spec)]
    levels = [(size, stride) for size, stride in pairs if size > 1 and stride]
    for (_, outer), (size, stride) in pairwise(levels):
        if size * stride > outer:
            raise Unsupported(f"IREE has no strides, and no reshape gives {spec.name}'s {spec.strides}")
    return levels
