"""RoPE, on the queries and keys of some tokens."""

from collections.abc import Sequence
from typing import Any

from registry.problems.built_in import BuiltIn, Count, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.tensors import Tensor

_BASE = 10_000.0


def inputs(
    tokens: Size = 128,
    heads: Size = 32,
    kv_heads: Size = 8,
    head_dim: Size = 128,
    dtype: Float = "bfloat16",
    rotary_dim: Count = 0,
    interleaved: bool = False,
    positions: Size = 4096,
) -> tuple[Any, ...]:
    """Returns q, k, the table of cosines and sines, every token's position, and `interleaved`."""
    import torch

    width = rotary_dim or head_dim
    require(width % 2 == 0 and width <= head_dim, "the rotated width must be even, and at most --head_dim")
    angles = torch.arange(positions)[:, None] * _BASE ** (-torch.arange(0, width, 2) / width)
    q, k = (normal(tokens, count, head_dim, dtype=dtype) for count in (heads, kv_heads))
    return q, k, torch.cat([angles.cos(), angles.sin()], 1), torch.randint(positions, (tokens,)), interleaved


def rotary_embedding(
    q: Tensor, k: Tensor, cos_sin: Tensor, positions: Tensor, interleaved: bool
) -> tuple[Tensor, Tensor]:
    """RoPE: rotates the two halves of each head, or its neighbouring pairs, by the token's position"""
    import torch

    cos, sin = cos_sin[positions][:, None].chunk(2, -1)
    width = cos_sin.shape[1]

    def rotated(x: Tensor) -> Tensor:
        first, second = (x[..., :width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
        halves = [first * cos - second * sin, second * cos + first * sin]
        turned = (torch.stack(halves, -1).flatten(-2) if interleaved else torch.cat(halves, -1)).to(x.dtype)
        return turned if width == x.shape[-1] else torch.cat([turned, x[..., width:]], -1)

    return rotated(q), rotated(k)


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    return values | {"rotary_dim": 0 if values["rotary_dim"] == values["head_dim"] else values["rotary_dim"]}


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    positions, q, k, head_dim, cos_sin, is_neox = values[:6]
    heads, kv_heads = (tensor.elements // (positions.elements * head_dim) for tensor in (q, k))
    return PROBLEM.case(
        tokens=positions.elements,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        positions=cos_sin.shape[0],
        rotary_dim=cos_sin.shape[1],
        interleaved=not is_neox,
        dtype=q.dtype,
    )


PROBLEM = BuiltIn("rotary_embedding", rotary_embedding, inputs, canonical=_canonical)
PROBLEM.runs_as(rotary_embedding)

OP = PROBLEM.as_op(
    from_calls={"_C::rotary_embedding": _from_vllm},
    examples=(
        "rotary_embedding --tokens 5 --heads 4 --kv_heads 2 --head_dim 8 --positions 50",
        "rotary_embedding --tokens 2 --heads 2 --kv_heads 1 --head_dim 12 --rotary_dim 8 --interleaved --dtype float32",
    ),
)
