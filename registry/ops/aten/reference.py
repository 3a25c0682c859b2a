"""An ATen op in float64."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from registry.ops.aten import attention, families
from registry.ops.aten.invocation import invocation
from registry.ops.aten.schemas import SCALAR_TYPES
from registry.ops.aten.signature import Aten

if TYPE_CHECKING:
    from torch import Tensor

_FLOAT64 = next(code for code, name in SCALAR_TYPES.items() if name == "float64")


def reference(case: Aten, *inputs: Tensor) -> Any:
    import torch

    call = case.analysis
    if attention.is_attention(call.overload):
        return attention.reference(call.named(inputs))
    arguments = dict(call.arguments)
    for parameter in call.overload.parameters:
        if parameter.kind == "ScalarType" and "float" in SCALAR_TYPES.get(arguments[parameter.name], ""):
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
    return tuple(each.double() if each.is_floating_point() else each for each in results)


def scratch_bytes(case: Aten) -> int:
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
