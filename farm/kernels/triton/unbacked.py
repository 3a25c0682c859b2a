"""Runs a kernel's wrapper on tensors that take address space, but no memory."""

import mmap
import sys
from collections.abc import Sequence
from typing import Any

import torch

from farm.core.torch_internals import DispatchKey, DispatchKeySet, tree_leaves, tree_map_only
from registry.dispatch_mode import LightDispatchMode
from registry.tensors import TensorSpec
from registry.torch_internals import schema_of

LARGE = 1 << 22
"""A tensor with more elements than this is never read or written."""

# Without this flag, Linux refuses a mapping that is larger than its memory. Python names it from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def unbacked_tensor(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Returns a CPU tensor of zeros, whose pages only exist once they are written."""
    size = max(1, TensorSpec("", tuple(shape), "", tuple(strides)).extent) * dtype.itemsize
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, tuple(shape), tuple(strides))


class SkippingLargeOps(LightDispatchMode):
    """In this mode, a PyTorch op that reads or makes a large tensor does no work, and returns zeros.

    An op whose result has a shape that depends on large values raises an error.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace != "aten":  # A custom op may hold the launch, and ops of its own.
            with self:
                return op.redispatch(DispatchKeySet(DispatchKey.CPU), *args, **kwargs)
        if op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket is torch.ops.aten.set_:
            return op(*args, **kwargs)
        reads_large = _any_large((args, kwargs))
        if reads_large and schema_of(op).is_mutable:
            return kwargs.get("out", args[0])
        try:
            meta_args, meta_kwargs = tree_map_only(torch.Tensor, _without_data, (args, kwargs))
            if any(argument.name == "device" for argument in schema_of(op).arguments):
                meta_kwargs["device"] = torch.device("meta")
            shapes = op(*meta_args, **meta_kwargs)
        except Exception:
            if reads_large:
                raise
            return op(*args, **kwargs)
        if not reads_large and not _any_large(shapes):
            return op(*args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda like: unbacked_tensor(like.shape, like.stride(), like.dtype), shapes
        )


def _any_large(values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) and value.numel() > LARGE for value in tree_leaves(values))


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
