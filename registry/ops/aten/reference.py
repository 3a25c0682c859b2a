"""The expected outputs of an ATen op: its float64 result, and which indices are equally right."""

import math
import re
from collections.abc import Sequence
from typing import Any

from registry.dtypes import SCALAR_TYPES
from registry.ops.aten import attention, families
from registry.ops.aten.families import Arguments
from registry.ops.aten.invocation import invocation
from registry.ops.aten.signature import Aten
from registry.tensors import Tensor

_FLOAT64 = next(code for code, name in SCALAR_TYPES.items() if name == "float64")
_CHOOSES = re.compile(r"(arg|cum)?(max|min)|(arg)?sort|topk|kthvalue|median")
_POOLS = re.compile(r"adaptive_max_pool([123])d|max_pool([123])d_with_indices")


def reference(case: Aten, *inputs: Tensor) -> Any:
    """Returns the outputs of the call, computed in float64."""
    import torch

    call = case.analysis
    if attention.is_attention(call.overload):
        return attention.reference(call.named(inputs))
    arguments = dict(call.arguments)
    for parameter in call.overload.parameters:
        if parameter.type == "ScalarType" and "float" in SCALAR_TYPES.get(arguments[parameter.name], ""):
            arguments[parameter.name] = _FLOAT64
    if case.op in ("aten::remainder", "aten::fmod") and isinstance(arguments["other"], float):
        # Kernels round the divisor to the result's dtype, and the quotient multiplies that difference.
        dtype = getattr(torch, call.outputs[0].dtype)
        arguments["other"] = torch.tensor(arguments["other"], dtype=dtype).item()
    if "half_to_float" in arguments:
        arguments["half_to_float"] = False
    if arguments.get("eps", 0) is None and "rms_norm" in case.op:
        # The default follows the dtype in which the kernel computes.
        arguments["eps"] = torch.finfo(torch.float64 if case.dtype == "float64" else torch.float32).eps
    result = invocation(call.overload, arguments, call.kept, call.updated)(*inputs)
    # Integer inputs give float32 whatever is asked.
    results = result if isinstance(result, tuple) else (result,)
    return tuple(output.double() if output.is_floating_point() else output for output in results)


def scratch_bytes(case: Aten) -> int:
    """Returns the size of the reference's temporaries, which only attention and convolution need."""
    call = case.analysis
    if attention.is_attention(call.overload):
        return attention.scratch_bytes(call.arguments)
    if call.overload.family is families.CONVOLUTION:
        # The float64 kernels unfold their whole input.
        spatial = len(call.arguments["weight"].shape) - 2
        taps = call.arguments["weight"].elements // call.arguments["weight"].shape[0]
        images = [spec for spec in (*call.inputs, *call.outputs) if len(spec.shape) > spatial]
        return 8 * taps * max(spec.elements // spec.shape[-spatial - 1] for spec in images)
    return 0


def settle_ties(
    case: Aten, inputs: Sequence[Tensor], outputs: Sequence[Tensor], expected: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Accepts the kernel's indices where they point at one of several equal elements."""
    import torch

    name, arguments = case.analysis.overload.name, case.analysis.named(inputs)
    chosen, wanted = outputs[-1], expected[-1]
    if pool := _POOLS.fullmatch(name):
        rank = int(pool[1] or pool[2])
        x = arguments["self"]
        valid = _same_value(x.flatten(-rank), -1, chosen.flatten(-rank), wanted.flatten(-rank))
        valid = valid.reshape(wanted.shape) & _within_window(arguments, chosen, x.shape[-rank:])
    elif _CHOOSES.fullmatch(name) and "dim" in arguments and not arguments.get("stable"):
        valid = _valid_along_dim(name, arguments["self"], arguments["dim"], chosen, wanted)
    else:
        return tuple(expected)
    return (*expected[:-1], torch.where(valid, chosen, wanted))


def _same_value(x: Tensor, dim: int, chosen: Tensor, wanted: Tensor) -> Tensor:
    inside = chosen.clamp(0, x.shape[dim] - 1)
    return (inside == chosen) & (x.gather(dim, inside) == x.gather(dim, wanted))


def _valid_along_dim(name: str, x: Tensor, dim: int | None, chosen: Tensor, wanted: Tensor) -> Tensor:
    import torch

    if dim is None or not x.dim():
        x, dim = x.reshape(-1), 0
    picks = chosen.reshape(*x.shape[:dim], -1, *x.shape[dim + 1 :])
    valid = _same_value(x, dim, picks, wanted.reshape(picks.shape))
    if name.startswith("cum"):
        valid &= picks <= torch.ones_like(picks).cumsum(dim) - 1
    else:  # No element may be picked twice.
        valid &= picks.sort(dim).values.diff(dim=dim).ne(0).all(dim, keepdim=True)
    return valid.reshape(wanted.shape)


def _within_window(arguments: Arguments, chosen: Tensor, sizes: Sequence[int]) -> Tensor:
    import torch

    inside = torch.ones_like(chosen, dtype=torch.bool)
    for axis, size in enumerate(sizes):
        count = chosen.shape[axis - len(sizes)]
        window = torch.arange(count, device=chosen.device).reshape(-1, *[1] * (len(sizes) - axis - 1))
        place = chosen // math.prod(sizes[axis + 1 :]) % size
        if "kernel_size" in arguments:
            kernel, dilation = arguments["kernel_size"][axis], arguments["dilation"][axis]
            stride = (arguments["stride"] or arguments["kernel_size"])[axis]
            offset = place + arguments["padding"][axis] - window * stride
            inside &= (offset >= 0) & (offset < kernel * dilation) & (offset % dilation == 0)
        else:
            inside &= (place >= window * size // count) & (place * count < (window + 1) * size)
    return inside
