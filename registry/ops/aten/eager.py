"""An ATen op through PyTorch's dispatcher."""

from collections.abc import Callable
from typing import Any

from registry.errors import Unsupported
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops.aten.invocation import invocation
from registry.ops.aten.signature import Aten
from registry.target import Target


@implementation("aten::", name="torch", level=BUILT_IN_LEVEL)
def build(case: Aten, target: Target) -> Callable[..., Any]:
    import torch

    call = case.analysis
    dispatch_key = "CPU" if target.kind == "cpu" else "CUDA"
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(
        call.overload.function.name(), dispatch_key
    ):
        raise Unsupported(f"PyTorch has no {target.kind} kernel for {case.op}")
    return invocation(call.overload, call.arguments, call.kept, call.updated)
