"""The gated activation of an LLM's feed-forward layer."""

from collections.abc import Sequence
from typing import Any

from registry.problems.built_in import BuiltIn, Float, Size, normal
from registry.problems.case import ProblemCase
from registry.tensors import Tensor


def inputs(tokens: Size = 128, hidden: Size = 4096, dtype: Float = "bfloat16") -> Tensor:
    """Returns one tensor whose rows hold `gate` and then `up`."""
    return normal(tokens, 2 * hidden, dtype=dtype, deviation=2)


def gated(gate_up: Tensor) -> Tensor:
    """Returns `silu(gate) * up` in the input's own dtype."""
    import torch

    gate, up = gate_up.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def swiglu(gate_up: Tensor) -> Tensor:
    """silu(gate) * up, which are the two halves of each row"""
    return gated(gate_up.float()).to(gate_up.dtype)


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    x = values[1]
    return PROBLEM.case(tokens=x.elements // x.shape[-1], hidden=x.shape[-1] // 2, dtype=x.dtype)


PROBLEM = BuiltIn("swiglu", swiglu, inputs)
PROBLEM.runs_as(gated)

OP = PROBLEM.as_op(
    from_calls=dict.fromkeys(("_C::silu_and_mul", "sgl_kernel::silu_and_mul"), _from_vllm),
    examples=("swiglu --tokens 3 --hidden 40", "swiglu --tokens 3 --hidden 7 --dtype float32 --backward"),
)
