"""A mixture-of-experts layer, from the router's logits to the weighted sum.

With `--local_experts`, tokens are routed over all `--experts`, but only the first experts have weights and add to
the output. They get their share of the routes in every draw, and at least one. A token without a local expert gets
zeros.

Quantized weights lie as vLLM and SGLang store them. For weights of `[experts, n, k]` and a `--group_size` of g (128
by default), the scales are `[experts]` for `fp8`, `[experts, n, 1]` for `fp8_channel`, `[experts, n / g, k / g]`
rounded up for `fp8_block`, and `[experts, n, k / g]` for `int4`. int4 weights lie two to a byte with the low half
first, and mean `(q - 8) * scale`.

The fp8 forms round the inputs of both products to fp8. `fp8` uses the fixed `x_scale` and `gated_scale`,
`fp8_channel` has a scale for each row, and `fp8_block` has one for every g elements. The largest element of a row or
group becomes 448, or 224 with `--fp8_dtype e4m3fnuz`. With `fp8_block`, the limit on the RMS error is 3% for many
tokens and up to 12% for one. The other fp8 forms add the allowance of `scaled_mm --fast_accum`.

`--skew 0.5` gives the loads of 256 experts a Gini coefficient near 0.3. Five real models gave 0.1 to 0.4 in
https://arxiv.org/abs/2605.20982. With a skew, `bytes` leaves out the experts that are expected to be idle.

The op is emulated wherever `grouped_mm` is, and always with `--quantization` or `--local_experts`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from registry.errors import Unsupported
from registry.ops._expert_calls import flags_of_call, require_same_weights
from registry.ops._expert_layer import Layer, layer_of, routes, summed
from registry.ops._expert_limits import fits_dtype, fp8_limits, sizes_of_rows
from registry.ops._expert_weights import FP8_BLOCK, FP8_FORMS, FP8_LARGEST, FP8_TENSOR, INT4, Format
from registry.ops._routing import busy_experts, local_routes, router_logits
from registry.ops.grouped_mm import require_grouped_kernel
from registry.ops.swiglu import gated
from registry.problems.analysis import Analysis
from registry.problems.built_in import BuiltIn, Count, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.problems.keywords import DtypeReader
from registry.problems.problem import Values
from registry.problems.skew import Skew
from registry.target import Target
from registry.tensors import Tensor

Quantization = Literal["none", "fp8", "fp8_channel", "fp8_block", "int4"]
Fp8 = Annotated[Any, DtypeReader(*FP8_LARGEST)]

_USUAL_FP8, _USUAL_GROUP = "float8_e4m3fn", 128
_X_RANGE, _GATED_RANGE = 6.0, 40.0  # A calibration would find these largest sizes, for the fixed scales.
_MOST_WIDENED_WEIGHTS = 1 << 27  # Their float64 copy would take 1 GiB.
_WEIGHTS = ("gate_up", "down", "gate_up_scale", "down_scale")


def inputs(
    tokens: Size = 64,
    hidden: Size = 1024,
    intermediate: Size = 512,
    experts: Size = 8,
    top_k: Size = 2,
    dtype: Float = "bfloat16",
    skew: Skew = 0.0,
    quantization: Quantization = None,  # type: ignore[assignment]
    group_size: Count = 0,
    fp8_dtype: Fp8 = None,
    local_experts: Count = 0,
) -> tuple[Any, ...]:
    """Returns the fields of a `Layer`, as far as the case has them."""
    import torch

    require(top_k <= experts <= 1024, "--top_k must be at most --experts, which is at most 1,024")
    local = local_experts or experts
    quantized: tuple[Any, ...] = ()
    if quantization:
        form = Format(quantization, group_size, str(fp8_dtype or _USUAL_FP8).removeprefix("torch."))
        gate_up, gate_up_scale = form.draw(local, 2 * intermediate, hidden, dtype)
        down, down_scale = form.draw(local, hidden, intermediate, dtype)
        quantized = form, gate_up_scale, down_scale
        if quantization == FP8_TENSOR:
            largest = FP8_LARGEST[form.fp8_dtype]
            quantized += tuple((1 + torch.rand(1) / 4) * size / largest for size in (_X_RANGE, _GATED_RANGE))
    else:
        gate_up = normal(local, 2 * intermediate, hidden, dtype=dtype, deviation=hidden**-0.5)
        down = normal(local, hidden, intermediate, dtype=dtype, deviation=intermediate**-0.5)
    logits = router_logits(tokens, experts, local, top_k, skew)
    return normal(tokens, hidden, dtype=dtype), logits, gate_up, down, top_k, *quantized


def routed_moe(
    x: Tensor,
    logits: Tensor,
    gate_up: Tensor,
    down: Tensor,
    top_k: int,
    format: Format | None = None,
    gate_up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
    x_scale: Tensor | None = None,
    gated_scale: Tensor | None = None,
) -> Tensor:
    """Each token through its top_k SwiGLU experts, weighted by the softmax of their logits"""
    import torch

    if x.is_meta:  # The routes depend on values, so `_work` counts them.
        return torch.empty_like(x)
    layer = Layer(x, logits, gate_up, down, top_k, format, gate_up_scale, down_scale, x_scale, gated_scale)
    is_plain = not format and len(down) == logits.shape[1]
    return layer.output(torch.float32, None if is_plain else x.dtype)


def _exact(case: ProblemCase, *tensors: Tensor) -> tuple[Tensor]:
    import torch

    return (layer_of(case, tensors).output(torch.float64),)


def _emulated(*arguments: Any) -> Tensor:
    layer = Layer(*arguments)
    return routed_moe(*layer) if layer.format else layer.output(layer.x.dtype)


def _grouped(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int) -> Tensor:
    import torch

    tokens, weights, experts = routes(logits, top_k)
    ends = torch.searchsorted(experts, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    results = torch._grouped_mm(gated(torch._grouped_mm(x[tokens], gate_up.mT, ends)), down.mT, ends)
    return summed(x, tokens, results * weights)


def _device_kernel(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    if case.quantization or case.local_experts:
        raise Unsupported("PyTorch has no kernel for quantized experts or for expert parallelism")
    require_grouped_kernel(case.dtype, target)
    return _grouped


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    quantization = None if values["quantization"] == "none" else values["quantization"]
    has_groups, experts = quantization in (FP8_BLOCK, INT4), values["experts"]
    group = values["group_size"] or (_USUAL_GROUP if has_groups else 0)
    require(has_groups or not group, "--group_size is for --quantization fp8_block and int4")
    require(quantization in FP8_FORMS or not values["fp8_dtype"], "--fp8_dtype is for fp8 experts")
    require(values["local_experts"] <= experts, "--local_experts must be at most --experts")
    if quantization == INT4:
        require(
            not (group % 2 or values["hidden"] % group or values["intermediate"] % group),
            f"--group_size {group} must be even, and divide --hidden and --intermediate",
        )
    return values | {
        "quantization": quantization,
        "group_size": group,
        "fp8_dtype": None if values["fp8_dtype"] == _USUAL_FP8 else values["fp8_dtype"],
        "local_experts": values["local_experts"] % experts,
    }


def _work(values: Values, found: Analysis) -> Analysis:
    """Counts the local routes' products, and the weights of the experts that are expected to get a route."""
    tokens, hidden, intermediate = values["tokens"], values["hidden"], values["intermediate"]
    local = values["local_experts"] or values["experts"]
    routing = tokens, values["experts"], local, values["top_k"]
    count = local_routes(*routing)
    most = min(count, local)
    idle = most - busy_experts(*routing, values["skew"]) if values["skew"] or values["local_experts"] else 0
    weight_bytes = sum(spec.bytes for spec in found.inputs if spec.name in _WEIGHTS)
    other_bytes = sum(spec.bytes for spec in found.inputs + found.outputs) - weight_bytes
    expert_bytes = weight_bytes // local
    largest = max(count * max(hidden, 2 * intermediate), 2 * hidden * intermediate)
    return replace(
        found,
        flops=6 * count * hidden * intermediate,
        bytes=other_bytes + most * expert_bytes - round(idle * expert_bytes),
        multiplies=True,
        scratch_bytes=3 * 8 * largest,  # Three float64 temporaries are alive at once.
    )


def _unwidened(case: ProblemCase) -> tuple[str, ...]:
    weights = sum(spec.elements for spec in case.inputs() if spec.name in _WEIGHTS)
    return _WEIGHTS if weights > _MOST_WIDENED_WEIGHTS else ()


def _from_vllm(values: Sequence[Any]) -> ProblemCase:
    case = PROBLEM.case(**flags_of_call(values))
    require_same_weights(case, values)
    return case


PROBLEM = BuiltIn("routed_moe", routed_moe, inputs, canonical=_canonical, weights=_WEIGHTS, recount=_work)
PROBLEM.built_by(_device_kernel, is_probed=True)
PROBLEM.emulated_by(_emulated)

OP = PROBLEM.as_op(
    reference=_exact,
    stated_limits=fp8_limits,
    sensitivity=sizes_of_rows,
    in_domain=fits_dtype,
    unwidened=_unwidened,
    from_calls={f"vllm::{prefix}fused_experts": _from_vllm for prefix in ("", "inplace_", "outplace_")},
    examples=(
        "routed_moe --tokens 9 --hidden 32 --intermediate 16 --experts 4",
        "routed_moe --tokens 1 --hidden 6 --intermediate 5 --experts 5 --top_k 3 --dtype float32",
        "routed_moe --tokens 9 --hidden 32 --intermediate 16 --experts 8 --local_experts 2 --skew 0.5",
    ),
)
