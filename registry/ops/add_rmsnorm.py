"""The residual addition and RMSNorm between the blocks of an LLM."""

from collections.abc import Sequence
from typing import Any

from registry.problems.built_in import BuiltIn, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.tensors import Tensor


def inputs(
    tokens: Size = 128, hidden: Size = 4096, eps: float = 1e-6, dtype: Float = "bfloat16"
) -> tuple[Any, ...]:
    """Returns x, the residual, the weight and eps."""
    import torch

    require(eps >= 0, "--eps is 0 or more")
    # The first row is so small that eps matters, and the last so large that it does not.
    sizes = max(eps**0.5, 1e-4) ** torch.linspace(1, 0, tokens)[:, None]
    x, residual = ((torch.randn(tokens, hidden) * sizes).to(dtype) for _ in range(2))
    return x, residual, normal(hidden, dtype=dtype), eps


def add_rmsnorm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """The RMSNorm of x + residual, and that sum"""
    total = x.float() + residual
    normed = total * (total.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    return normed.to(x.dtype), total.to(x.dtype)


def _with_torch(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    import torch

    total = x + residual
    return torch.nn.functional.rms_norm(total, weight.shape, weight, eps), total


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    x, eps = values[0], float(values[3])
    return PROBLEM.case(tokens=x.elements // x.shape[-1], hidden=x.shape[-1], eps=eps, dtype=x.dtype)


PROBLEM = BuiltIn("add_rmsnorm", add_rmsnorm, inputs)
PROBLEM.runs_as(_with_torch)

OP = PROBLEM.as_op(
    from_calls=dict.fromkeys(("_C::fused_add_rms_norm", "sgl_kernel::fused_add_rmsnorm"), _from_vllm),
    examples=(
        "add_rmsnorm --tokens 5 --hidden 48",
        "add_rmsnorm --tokens 1 --hidden 33 --eps 1e-5 --dtype float16",
        "add_rmsnorm --tokens 4 --hidden 16 --dtype float32 --backward",
    ),
)
