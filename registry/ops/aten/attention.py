"""Computes every variant of attention from its formula, because most fused variants have no float64 kernel."""

import math
from collections.abc import Iterator
from typing import Any

from registry.ops.aten.families import ATTENTION, ATTENTION_BACKWARD, Arguments
from registry.ops.aten.schemas import Overload
from registry.tensors import Tensor

# Scores are quadratic in the sequence length, so they are made for a few queries at a time.
_SCORE_BYTES = 32 << 20
_SCORE_COPIES = 6


def is_attention(overload: Overload) -> bool:
    """Returns whether an overload is the forward or backward pass of attention."""
    return overload.family in (ATTENTION, ATTENTION_BACKWARD)


def mask_of(arguments: Arguments) -> Any:
    """Returns the attention mask under either of its names, or None."""
    return arguments.get("attn_mask", arguments.get("attn_bias"))


def _gradient(arguments: Arguments) -> Any:
    return arguments.get("grad_out", arguments.get("grad_out_"))


def refusal(arguments: Arguments) -> str:
    """Returns the reason why these arguments are invalid, or an empty string if they are valid."""
    q, k, v = (arguments[name] for name in ("query", "key", "value"))
    mask, fused = mask_of(arguments), "enable_gqa" not in arguments
    if not q.floating or not q.dtype == k.dtype == v.dtype:
        return "needs query, key and value of one floating dtype"
    if not len(q.shape) == len(k.shape) == len(v.shape) >= 2 or (fused and len(q.shape) != 4):
        return "needs query, key and value of one rank, such as [batch, heads, length, features]"
    if q.shape[-1] != k.shape[-1] or k.shape[:-1] != v.shape[:-1]:
        return "needs key to have the features of query, and the heads and length of value"
    grouped = (fused or arguments["enable_gqa"]) and len(q.shape) > 2 and q.shape[-3] % k.shape[-3] == 0
    shared = -3 if grouped else -2
    if not _broadcasts(k.shape[:shared], q.shape[:shared]) or (
        _gradient(arguments) and k.shape[:shared] != q.shape[:shared]
    ):
        return "needs the batch and heads of query in key too; for fewer heads, set enable_gqa"
    if arguments.get("enable_gqa") and len(q.shape) < 3:
        return "needs a dimension of heads for enable_gqa"
    if mask and not _broadcasts(mask.shape, (*q.shape[:-1], k.shape[-2])):
        return f"cannot broadcast a mask of {list(mask.shape)} to {[*q.shape[:-1], k.shape[-2]]}"
    if mask and (mask.dtype not in ("bool", "float32", q.dtype) or len(mask.shape) < 2):
        return "needs a mask of two or more dimensions that is bool, float or of the query's dtype"
    if mask and arguments["is_causal"] and not fused:
        return "takes a mask or is_causal, not both"
    if gradient := _gradient(arguments):
        saved = arguments["logsumexp"].shape
        if not gradient.shape == arguments["out"].shape == (*q.shape[:-1], v.shape[-1]):
            return "needs grad_out and out in the shape of the forward's output"
        if len(saved) < 3 or saved[:2] != q.shape[:2] or saved[2] < q.shape[2] or saved[3:] not in ((), (1,)):
            return "needs logsumexp of shape [batch, heads, length]"
    return ""


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def meta_results(arguments: Arguments) -> tuple[Tensor, ...]:
    """Returns meta tensors with the shapes and dtype of the call's results."""
    import torch

    q, k, v = (arguments[name] for name in ("query", "key", "value"))
    shapes = [q.shape, k.shape, v.shape] if _gradient(arguments) else [(*q.shape[:-1], v.shape[-1])]
    return tuple(torch.empty(shape, dtype=getattr(torch, q.dtype), device="meta") for shape in shapes)


def flops(arguments: Arguments) -> int:
    """Counts FLOPs as torch's counter does: masked scores count too, and the backward recomputes the scores."""
    q, v = arguments["query"].shape, arguments["value"].shape
    features = 3 * q[-1] + 2 * v[-1] if _gradient(arguments) else q[-1] + v[-1]
    return 2 * math.prod(q[:-1]) * v[-2] * features


def _row_bytes(arguments: Arguments) -> int:
    return 8 * math.prod(arguments["query"].shape[:-2]) * arguments["key"].shape[-2]


def scratch_bytes(arguments: Arguments) -> int:
    """Returns the size of the reference's temporaries."""
    q, v = arguments["query"].shape, arguments["value"].shape
    row = _row_bytes(arguments)
    return _SCORE_COPIES * min(max(row, _SCORE_BYTES), row * q[-2]) + 2 * row * (q[-1] + v[-1])


def _per_query_head(arguments: Arguments, name: str) -> Tensor:
    q, tensor = arguments["query"], arguments[name].double()
    return tensor.repeat_interleave(q.shape[-3] // tensor.shape[-3], -3) if q.dim() > 2 else tensor


def _scale(arguments: Arguments) -> float:
    return arguments["query"].shape[-1] ** -0.5 if arguments["scale"] is None else arguments["scale"]


def without_defaults(arguments: Arguments) -> dict[str, Any]:
    """Drops a scale that equals the default, and `enable_gqa` where no heads are grouped.

    On a GPU, PyTorch passes the default scale to its flash kernel as a number, which the program never gave.
    """
    query, key, scale = arguments["query"].shape, arguments["key"].shape, arguments["scale"]
    is_default = scale is not None and math.isclose(scale, query[-1] ** -0.5, rel_tol=1e-7)
    is_grouped = arguments["enable_gqa"] and query[-3] != key[-3]
    return {**arguments, "scale": None if is_default else scale, "enable_gqa": is_grouped}


def _scores(arguments: Arguments, keys: Tensor) -> Iterator[tuple[slice, Tensor]]:
    import torch

    q, mask = arguments["query"], mask_of(arguments)
    length, step = q.shape[-2], max(1, _SCORE_BYTES // _row_bytes(arguments))
    for start in range(0, length, step):
        rows = slice(start, start + step)
        scores = q[..., rows, :].double() @ keys.mT * _scale(arguments)
        if mask is not None:
            part = mask.expand(*mask.shape[:-2], length, -1)[..., rows, :]
            scores = scores.masked_fill(~part, -math.inf) if part.dtype == torch.bool else scores + part
        if arguments["is_causal"]:
            future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(start + 1)
            scores.masked_fill_(future, -math.inf)
        yield rows, scores


def _weights(scores: Tensor) -> Tensor:
    """A query that may attend to nothing gets zeros, as it does in PyTorch."""
    return scores.softmax(-1).masked_fill_(scores.amax(-1, keepdim=True) == -math.inf, 0.0)


def forward(arguments: Arguments) -> tuple[Tensor, Tensor]:
    """Returns the output, and the logarithm of every softmax's denominator."""
    import torch

    k, v = _per_query_head(arguments, "key"), _per_query_head(arguments, "value")
    parts = [(_weights(scores) @ v, scores.logsumexp(-1)) for _, scores in _scores(arguments, k)]
    return torch.cat([out for out, _ in parts], -2), torch.cat([total for _, total in parts], -1)


def reference(arguments: Arguments) -> tuple[Tensor, ...]:
    """Returns the float64 output of a forward call, or the gradients of query, key and value of a backward call."""
    import torch

    if (gradient := _gradient(arguments)) is None:
        return forward(arguments)[:1]
    q, k, v = arguments["query"], _per_query_head(arguments, "key"), _per_query_head(arguments, "value")
    dq, dk, dv = torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
    for rows, scores in _scores(arguments, k):
        weights, dout = _weights(scores), gradient[..., rows, :]
        # The saved output is an input like any other, and kernels use it as it was rounded.
        centre = (dout * arguments["out"][..., rows, :]).sum(-1, keepdim=True)
        dscores = weights * (dout @ v.mT - centre) * _scale(arguments)
        dq[..., rows, :] = dscores @ k
        dk += dscores.mT @ q[..., rows, :]
        dv += weights.mT @ dout
    heads = arguments["key"].shape[1]
    return dq, dk.unflatten(1, (heads, -1)).sum(2), dv.unflatten(1, (heads, -1)).sum(2)
