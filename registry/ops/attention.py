"""Attention as an LLM uses it: causal, grouped-query, in a sliding window, or decoding against a cache.

The queries are the last tokens, so `--q_len 1` decodes. `--cache_len` makes k and v views of a longer cache.

On a GPU, a causal case with more keys than queries calls the flash kernel directly. A window needs a mask, which
only the first call builds. With a mask or in float32, farm regroups the heads for the memory-efficient kernel, and
those copies are timed. A case that no fused kernel takes is emulated.
"""

import warnings
from collections.abc import Callable
from typing import Any

from registry.problems.built_in import BuiltIn, Count, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.problems.problem import Values
from registry.target import Target
from registry.tensors import Tensor

QUERY_DEVIATION = 2.0
"""The queries are this large so that some keys get much weight, and a kernel that skips one fails."""
_MASK_ALIGNMENT = 16  # The memory-efficient kernel copies a mask whose rows are not aligned.
_FLASH_HEAD_DIMS = range(8, 257, 8)


def inputs(
    batch: Size = 1,
    heads: Size = 32,
    kv_heads: Count = 0,
    q_len: Size = 128,
    kv_len: Count = 0,
    head_dim: Size = 128,
    dtype: Float = "bfloat16",
    causal: bool = False,
    window: Count = 0,
    cache_len: Count = 0,
) -> tuple[Any, ...]:
    """Returns q, k, v and the settings of the mask. The keys and values may be views of a longer cache."""
    q = normal(batch, heads, q_len, head_dim, dtype=dtype, deviation=QUERY_DEVIATION)
    k, v = (
        normal(batch, kv_heads, cache_len or kv_len, head_dim, dtype=dtype)[:, :, :kv_len] for _ in range(2)
    )
    return q, k, v, causal, window


def _visible(q_len: int, kv_len: int, window: int, device: Any) -> Tensor:
    """Returns which keys every query may attend to. The queries are the last `q_len` of the keys' tokens."""
    import torch

    behind = torch.arange(kv_len - q_len, kv_len, device=device)[:, None] - torch.arange(
        kv_len, device=device
    )
    return (behind >= 0) & (behind < (window or kv_len))


def attended(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None) -> Tensor:
    """Computes attention in float32, one key head at a time to limit the memory of the scores."""
    import torch

    results = []
    for queries, keys, values in zip(q.chunk(k.shape[1], 1), k.split(1, 1), v.split(1, 1), strict=True):
        scores = queries.float() @ keys.float().mT * q.shape[-1] ** -0.5
        scores = scores if visible is None else scores.masked_fill(~visible, -torch.inf)
        results.append(scores.softmax(-1) @ values.float())
    return torch.cat(results, 1).to(q.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int) -> Tensor:
    """Attention: causal, grouped-query, in a sliding window, or decoding against a KV cache"""
    return attended(q, k, v, _visible(q.shape[2], k.shape[2], window, q.device) if causal else None)


def attend_with_stacked_heads(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    """Runs the query heads of each key head as one longer sequence, which the mask must cover.

    Flash attention takes neither a mask nor float32, and the kernel that does may take no grouped heads.
    """
    import torch

    stacked = q.reshape(*k.shape[:2], -1, q.shape[3])
    return torch.nn.functional.scaled_dot_product_attention(stacked, k, v, mask).reshape(q.shape)


def _additive_mask(q: Tensor, kv_len: int, window: int, copies: int) -> Tensor:
    """Returns the mask in the form that the kernels read, so that PyTorch does not convert it in every call."""
    import torch

    hidden = ~_visible(q.shape[2], kv_len, window, q.device).repeat(copies, 1)
    padded = torch.nn.functional.pad(hidden, (0, -kv_len % _MASK_ALIGNMENT))
    return q.new_zeros(padded.shape).masked_fill(padded, -torch.inf)[:, :kv_len]


def _sdpa_call(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    """Returns the form of the call that a fused kernel accepts."""
    import torch

    first = max(0, case.kv_len - case.q_len - case.window + 1) if case.window else 0
    is_square = case.causal and case.q_len == case.kv_len and not case.window
    needs_mask = case.causal and case.q_len > 1 and not is_square
    is_gpu, group_size = target.torch_device == "cuda", case.heads // case.kv_heads
    suits_flash = case.dtype != "float32" and case.head_dim in _FLASH_HEAD_DIMS
    is_flash_chunk = is_gpu and suits_flash and needs_mask and not case.window
    must_ungroup = is_gpu and group_size > 1 and (needs_mask or not suits_flash)
    masks: dict[Any, Tensor] = {}

    def mask_for(q: Tensor, kv_len: int, window: int) -> Tensor:
        """A model builds its mask once for all layers, so only the first call builds it."""
        copies = group_size if must_ungroup else 1
        if torch.compiler.is_compiling():
            return _additive_mask(q, kv_len, window, copies)
        if q.device not in masks:
            masks[q.device] = _additive_mask(q, kv_len, window, copies)
        return masks[q.device]

    def call(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int) -> Tensor:
        if is_flash_chunk and not torch.compiler.is_compiling():
            # Unlike the public function, this op aligns its causal mask to the lower right.
            return torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[0]
        k, v = (k[:, :, first:], v[:, :, first:]) if first else (k, v)
        mask = mask_for(q, k.shape[2], window) if needs_mask else None
        if must_ungroup and not is_square:
            return attend_with_stacked_heads(q, k, v, mask)
        if must_ungroup:  # Stacked heads would need a mask, and then no block of scores is skipped.
            k, v = k.repeat_interleave(group_size, 1), v.repeat_interleave(group_size, 1)
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_square, enable_gqa=q.shape[1] != k.shape[1]
        )

    return call


def _with_torch(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    """Returns PyTorch's call, but declines a case that a GPU would compute with the unfused math path."""
    import torch

    if target.torch_device == "cuda" and torch.cuda.is_available():
        was_enabled = torch.backends.cuda.math_sdp_enabled()
        torch.backends.cuda.enable_math_sdp(False)
        try:
            with warnings.catch_warnings(action="ignore"):  # Each kernel that declines gives a warning.
                PROBLEM.probe(case.analysis.convention.adapted(_sdpa_call(case, target)), case, target)
        finally:
            torch.backends.cuda.enable_math_sdp(was_enabled)
    return _sdpa_call(case, target)


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    kv_heads, kv_len = values["kv_heads"] or values["heads"], values["kv_len"] or values["q_len"]
    causal, window = (
        bool(values["causal"] or values["window"]),
        values["window"] if values["window"] < kv_len else 0,
    )
    require(values["heads"] % kv_heads == 0, "--heads must be a multiple of --kv_heads")
    require(not causal or values["q_len"] <= kv_len, "causal attention needs --kv_len to be at least --q_len")
    require(not 0 < values["cache_len"] < kv_len, "--cache_len must be at least --kv_len")
    return values | {
        "kv_heads": kv_heads,
        "kv_len": kv_len,
        "window": window,
        "causal": causal and (values["q_len"] > 1 or bool(window)),
        "cache_len": values["cache_len"] if values["cache_len"] > kv_len else 0,
    }


def _flops(values: Values) -> int:
    """Counts the FLOPs of only the query and key pairs that the mask lets through."""
    q_len, kv_len, window = values["q_len"], values["kv_len"], values["window"] or values["kv_len"]

    def pairs_of(tokens: int) -> int:
        growing = min(tokens, window)
        return growing * (growing + 1) // 2 + (tokens - growing) * window

    pairs = pairs_of(kv_len) - pairs_of(kv_len - q_len) if values["causal"] else q_len * kv_len
    return 4 * values["batch"] * values["heads"] * values["head_dim"] * pairs


PROBLEM = BuiltIn("attention", attention, inputs, canonical=_canonical, flops=_flops)
PROBLEM.built_by(_with_torch)
PROBLEM.emulated_by(attention, targets=("cuda", "rocm"))

OP = PROBLEM.as_op(
    examples=(
        "attention --heads 4 --kv_heads 2 --q_len 9 --head_dim 8 --causal",
        "attention --batch 2 --heads 2 --q_len 5 --kv_len 14 --head_dim 8 --window 4 --dtype float16",
        "attention --heads 4 --kv_heads 1 --q_len 1 --kv_len 11 --cache_len 16 --head_dim 8",
        "attention --heads 2 --q_len 6 --head_dim 8 --causal --dtype float32 --backward",
    ),
)
