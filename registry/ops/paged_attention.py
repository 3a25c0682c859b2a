"""Decoding against a KV cache whose pages lie anywhere.

The pages are shuffled, and the lengths are up to a page short of `--kv_len`. With `--skew`, the longest sequence has
`--kv_len`, and only real tokens are counted. PyTorch has no such kernel, so the op is always emulated.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from registry.ops.attention import QUERY_DEVIATION, attend_with_stacked_heads, attended
from registry.problems.analysis import Analysis
from registry.problems.built_in import BuiltIn, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.problems.problem import Values
from registry.problems.skew import Skew
from registry.tensors import Tensor


def inputs(
    batch: Size = 8,
    heads: Size = 32,
    kv_heads: Size = 8,
    kv_len: Size = 1024,
    head_dim: Size = 128,
    page_size: Size = 16,
    dtype: Float = "bfloat16",
    skew: Skew = 0.0,
) -> tuple[Any, ...]:
    """Returns the queries, the two caches, a shuffled page table and the sequences' lengths."""
    import torch

    require(heads % kv_heads == 0, "--heads must be a multiple of --kv_heads")
    sequence_pages = -(-kv_len // page_size)
    pages = batch * sequence_pages + 1 + sequence_pages // 4  # Some pages belong to no sequence.
    k_cache, v_cache = (normal(pages, page_size, kv_heads, head_dim, dtype=dtype) for _ in range(2))
    table = torch.randperm(pages, dtype=torch.int32)[: batch * sequence_pages].view(batch, sequence_pages)
    # Sequences end at different places in a page. The places are fixed, so that every draw has the same work.
    lengths = (kv_len - 7 * torch.arange(batch, dtype=torch.int32) % page_size).clamp(min=1)
    if skew:
        lengths = torch.tensor(_skewed_lengths(batch, kv_len, skew), dtype=torch.int32)
    return (
        normal(batch, heads, head_dim, dtype=dtype, deviation=QUERY_DEVIATION),
        k_cache,
        v_cache,
        table,
        lengths,
    )


def _skewed_lengths(batch: int, kv_len: int, skew: float) -> list[int]:
    return [max(int(kv_len / rank**skew), 1) for rank in range(1, batch + 1)]


def _for_true_lengths(values: Values, found: Analysis) -> Analysis:
    """Counts only the tokens that skewed sequences have. The reference reads every page of the table."""
    if not values["skew"] or found.bytes is None:
        return found
    q, k_cache, _, table, lengths = found.inputs
    tokens = sum(_skewed_lengths(values["batch"], values["kv_len"], values["skew"]))
    token_bytes = 2 * k_cache.bytes // (k_cache.shape[0] * values["page_size"])
    return replace(
        found,
        flops=found.flops * tokens // (table.elements * values["page_size"]),
        bytes=tokens * token_bytes + 2 * q.bytes + table.bytes + lengths.bytes,
    )


def _gathered(
    k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in (k_cache, v_cache))
    is_used = torch.arange(k.shape[2], device=k.device) < lengths[:, None, None, None]
    # A server does not clear unused slots, and a weight of 0 would not cancel a NaN in them.
    return k.masked_fill_(~is_used.mT, 0), v.masked_fill_(~is_used.mT, 0), is_used


def _poison_unused_slots(q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor) -> None:
    import torch

    positions = torch.arange(table.shape[1] * k_cache.shape[1], device=table.device)
    is_unused = torch.ones(k_cache.shape[:2], dtype=torch.bool, device=table.device)
    is_unused[table.long()] = (positions >= lengths[:, None]).view(*table.shape, -1)
    for cache in (k_cache, v_cache):
        cache[is_unused] = torch.nan


def paged_attention(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor
) -> Tensor:
    """One query for each sequence, against the pages of a KV cache that its table names"""
    return attended(q[:, :, None], *_gathered(k_cache, v_cache, page_table, lengths))[:, :, 0]


def _by_gathering(q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor) -> Tensor:
    gathered = _gathered(k_cache, v_cache, page_table, lengths)
    return attend_with_stacked_heads(q[:, :, None], *gathered)[:, :, 0]


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    q, k_cache, _, kv_heads, _, _, _, page_size, kv_len = values[:9]
    require(k_cache.dtype == q.dtype, "is supported with an unquantized cache only")
    sizes = dict(zip(("batch", "heads", "head_dim"), q.shape, strict=True))
    return PROBLEM.case(**sizes, kv_heads=kv_heads, kv_len=kv_len, page_size=page_size, dtype=q.dtype)


PROBLEM = BuiltIn("paged_attention", paged_attention, inputs, recount=_for_true_lengths)
PROBLEM.emulated_by(_by_gathering)

OP = PROBLEM.as_op(
    hard_values=lambda case: {"NaN in the unused slots of the cache": _poison_unused_slots},
    from_calls={
        "_C::paged_attention_v1": lambda values: _from_vllm(values[1:]),
        "_C::paged_attention_v2": lambda values: _from_vllm(values[4:]),
    },
    examples=("paged_attention --batch 3 --heads 4 --kv_heads 2 --kv_len 11 --head_dim 8 --page_size 4",),
)
