"""Writing the keys or the values of new tokens into a static cache."""

from collections.abc import Sequence
from typing import Any

from registry.problems.built_in import BuiltIn, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.tensors import Tensor


def inputs(
    batch: Size = 1,
    kv_heads: Size = 8,
    q_len: Size = 1,
    cache_len: Size = 1024,
    head_dim: Size = 128,
    dtype: Float = "bfloat16",
) -> tuple[Any, ...]:
    """Returns the cache, the consecutive positions to write, and the new tokens."""
    import torch

    require(q_len <= cache_len, "--q_len must be at most --cache_len")
    cache, new = (normal(batch, kv_heads, length, head_dim, dtype=dtype) for length in (cache_len, q_len))
    return cache, torch.randint(cache_len - q_len + 1, (1,)) + torch.arange(q_len), new


def kv_update(cache: Tensor, positions: Tensor, new: Tensor) -> None:
    """Writes new tokens into a static KV cache, in place"""
    cache.index_copy_(2, positions, new)


def _from_call(values: Sequence[Any]) -> ProblemCase:
    cache, dim, _, new = values[:4]
    require(len(cache.shape) == 4 and dim in (2, -2), "is supported as the update of a KV cache only")
    sizes = dict(zip(("batch", "kv_heads", "cache_len", "head_dim"), cache.shape, strict=True))
    return PROBLEM.case(**sizes, q_len=new.shape[2], dtype=cache.dtype)


PROBLEM = BuiltIn("kv_update", kv_update, inputs)
PROBLEM.tolerance = 1e-30  # A copy is exact.
PROBLEM.runs_as(kv_update)

OP = PROBLEM.as_op(
    from_calls={"aten::index_copy_": _from_call},
    examples=("kv_update --batch 2 --kv_heads 2 --q_len 3 --cache_len 11 --head_dim 4",),
)
