"""Refuses the tensors that a kernel from `farm.load_kernel` was not built for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from farm.apply_runtime.guarded_kernel import GuardedKernel
from farm.apply_runtime.kernels import hide_from_dynamo
from farm.kernels.input_values import torch_dtype
from farm.kernels.kernel import as_tuple
from registry import Signature, TensorSpec


def with_input_checks(
    kernel_on: Callable[[torch.device], GuardedKernel], signature: Signature, device: str
) -> Callable[..., Any]:
    """Returns a function that runs the kernel on its inputs' device, and refuses tensors that it was not built for.

    Compiled code reads raw memory, so other tensors would give nonsense or a crash.
    """
    specs = signature.inputs()
    expected = [(spec, torch_dtype(spec.dtype)) for spec in specs]

    @torch.no_grad()
    def function(*inputs: Tensor) -> Any:
        if len(inputs) != len(specs):
            raise TypeError(
                f"the kernel takes ({', '.join(spec.name for spec in specs)}), not {len(inputs)} tensors"
            )
        for tensor, (spec, dtype) in zip(inputs, expected, strict=True):
            actual = (tensor.shape, tensor.dtype, tensor.device.type) if isinstance(tensor, Tensor) else None
            if actual != (spec.shape, dtype, device):
                raise ValueError(
                    f"{spec.name} must be a {spec.dtype} tensor of shape {spec.shape} on the {device}"
                )
        if len(devices := {tensor.device for tensor in inputs}) > 1:
            raise ValueError(
                f"the inputs must be on one device, not on {' and '.join(sorted(map(str, devices)))}"
            )
        arranged = list(map(TensorSpec.arrange, specs, inputs))
        outputs = as_tuple(kernel_on(inputs[0].device)(*arranged))
        for spec, given, used in zip(specs, inputs, arranged, strict=True):
            if spec.mutated and used is not given:
                given.copy_(used)
        return outputs[0] if len(outputs) == 1 else outputs

    def untraced(*inputs: Tensor) -> Any:
        """Keeps `torch.compile` from tracing the checks. Disabling it always would import the compiler."""
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*inputs)

    hide_from_dynamo(untraced)
    return untraced
