"""A mixture-of-experts layer, from the router's logits to the weighted sum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from registry.ops.grouped_mm import require_grouped_kernel
from registry.ops.swiglu import gated
from registry.problems.analysis import Analysis
from registry.problems.built_in import BuiltIn, Float, Size, even_split, normal, require
from registry.problems.case import ProblemCase
from registry.problems.problem import Values
from registry.problems.skew import Skew, shares
from registry.target import Target
from registry.tensors import Tensor


def inputs(
    tokens: Size = 64,
    hidden: Size = 1024,
    intermediate: Size = 512,
    experts: Size = 8,
    top_k: Size = 2,
    dtype: Float = "bfloat16",
    skew: Skew = 0.0,
) -> tuple[Any, ...]:
    """Returns the tokens, the router's logits, the experts' two weights, and `top_k`."""
    import torch

    require(top_k <= experts <= 1024, "--top_k must be at most --experts, which is at most 1,024")
    gate_up = normal(experts, 2 * intermediate, hidden, dtype=dtype, deviation=hidden**-0.5)
    down = normal(experts, hidden, intermediate, dtype=dtype, deviation=intermediate**-0.5)
    scores = torch.rand(tokens, experts)
    if skew:
        # The top scores are then a draw without replacement, in which the first expert is the likeliest.
        scores = scores.log() * torch.arange(1, experts + 1) ** skew
    ranks = scores.argsort(1).argsort(1) if skew else scores.argsort(1)
    # No two logits of a token are near each other, so no rounding decides a route.
    logits = (ranks + torch.rand(tokens, experts) / 2) * (2 / top_k)
    return normal(tokens, hidden, dtype=dtype), logits - logits.mean(1, keepdim=True), gate_up, down, top_k


def _routes(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the token, the weight and the expert of every route, sorted by expert."""
    best, chosen = logits.topk(top_k)
    experts, order = chosen.flatten().sort()
    return order // top_k, best.softmax(1).flatten()[order, None], experts


def _by_expert(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int, dtype: Any) -> Tensor:
    import torch

    tokens, weights, experts = _routes(logits, top_k)
    counts = (
        even_split(len(experts), len(down)) if x.is_meta else experts.bincount(minlength=len(down)).tolist()
    )
    results = [
        gated(rows.to(dtype) @ gate_up[at].to(dtype).T) @ down[at].to(dtype).T
        for at, rows in enumerate(x[tokens].split(list(counts)))
        if len(rows)
    ]
    return _summed(x, tokens, torch.cat(results) * weights)


def _summed(x: Tensor, tokens: Tensor, results: Tensor) -> Tensor:
    return results.new_zeros(x.shape).index_add_(0, tokens, results).to(x.dtype)


def routed_moe(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int) -> Tensor:
    """Each token through its top_k SwiGLU experts, weighted by the softmax of their logits"""
    import torch

    return _by_expert(x, logits, gate_up, down, top_k, torch.float32)


def _grouped(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int) -> Tensor:
    import torch

    tokens, weights, experts = _routes(logits, top_k)
    ends = torch.searchsorted(experts, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    results = torch._grouped_mm(gated(torch._grouped_mm(x[tokens], gate_up.mT, ends)), down.mT, ends)
    return _summed(x, tokens, results * weights)


def _device_kernel(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    require_grouped_kernel(case.dtype, target)
    return _grouped


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    x, gate_up, down, weights = values[:4]
    require(gate_up.dtype == x.dtype, "is supported with unquantized experts only")
    experts, hidden, intermediate = down.shape
    sizes = {"tokens": x.shape[0], "hidden": hidden, "intermediate": intermediate, "experts": experts}
    return PROBLEM.case(**sizes, top_k=weights.shape[1], dtype=x.dtype)


def _without_idle_experts(values: Values, found: Analysis) -> Analysis:
    """Takes the weights of the experts that a skewed router is expected to leave idle out of the bytes."""
    if not values["skew"] or found.bytes is None:
        return found
    experts, top_k = values["experts"], values["top_k"]
    routes = values["tokens"] * top_k
    busy = max(sum(1 - (1 - share) ** routes for share in shares(experts, values["skew"])), top_k)
    expert_bytes = sum(spec.bytes for spec in found.inputs[2:]) // experts
    return replace(found, bytes=found.bytes - round((min(routes, experts) - busy) * expert_bytes))


PROBLEM = BuiltIn(
    "routed_moe", routed_moe, inputs, weights=("gate_up", "down"), recount=_without_idle_experts
)
PROBLEM.built_by(_device_kernel, is_probed=True)
PROBLEM.emulated_by(
    lambda x, logits, gate_up, down, top_k: _by_expert(x, logits, gate_up, down, top_k, x.dtype)
)

OP = PROBLEM.as_op(
    from_calls={f"vllm::{prefix}place_fused_experts": _from_vllm for prefix in ("in", "out")},
    examples=(
        "routed_moe --tokens 9 --hidden 32 --intermediate 16 --experts 4",
        "routed_moe --tokens 1 --hidden 6 --intermediate 5 --experts 5 --top_k 3 --dtype float32",
    ),
)
