"""Decides whether a kernel's outputs are right, inside the user's own process and with farm's usual limits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import CheckOptions, Mismatch
from farm.kernels.input_values import Inputs
from farm.measure.agreement import agrees
from farm.measure.bands import bands_of
from farm.measure.checker import Checker
from farm.measure.numerics import check_forms
from registry import Signature, TensorSpec, Unsupported
from registry.catalog import op_named


def check_outputs(
    case: Signature,
    inputs: Sequence[Tensor],
    outputs: Sequence[Any],
    expected: Sequence[Tensor] | None,
    options: CheckOptions,
) -> None:
    """Raises `Mismatch` unless the outputs agree with `expected`, which are the default's, or with the reference.

    The default has rounding errors too, and they can be large for a program's own values. So only the float64
    reference can call an output wrong. It is costly, and is computed only if the default does not settle the matter.
    """
    specs = case.outputs()
    if len(outputs) == len(specs):  # The caller restores the layout, so any is right here.
        outputs = [_arranged(spec, output) for spec, output in zip(specs, outputs, strict=True)]
    check_forms(specs, outputs, inputs[0].device)

    def agrees_with_default(*, exactly: bool) -> bool:
        return expected is not None and all(
            agrees(case, spec, output, wanted, None if exactly else options)
            for spec, output, wanted in zip(specs, outputs, expected, strict=True)
        )

    # The formula for the limits does not know a problem's own rules, which may be stricter.
    if agrees_with_default(exactly=bool(op_named(case.op).native)):
        return
    given = Inputs(case, inputs[0].device, seed=0)
    given.load([_flat(spec, tensor) for spec, tensor in zip(case.inputs(), inputs, strict=True)])
    floats = [tensor for tensor in expected or outputs if tensor.is_floating_point()]
    has_fill = any(len(bands_of(tensor)) > 1 for tensor in floats)
    try:
        Checker(given, 0, replace(options, has_fill=has_fill))(tuple(outputs))
    except Unsupported:
        # A problem's reference declines values for which its answer is constant.
        if not agrees_with_default(exactly=False):
            raise Mismatch("its outputs differ from the default's") from None


def prove_little(tensors: Sequence[Tensor]) -> bool:
    """Says whether a tensor has only one finite value, or none, as in a warm-up with zeros, ones or NaNs."""

    def is_varied(tensor: Tensor) -> bool:
        values = tensor.float() if tensor.element_size() == 1 else tensor
        lowest = values.nan_to_num(math.inf, math.inf, math.inf).min()
        return bool(lowest < values.nan_to_num(-math.inf, -math.inf, -math.inf).max())

    return not all(
        is_varied(tensor) for tensor in tensors if tensor.is_floating_point() and tensor.numel() > 1
    )


def _arranged(spec: TensorSpec, output: Any) -> Any:
    return spec.arrange(output) if isinstance(output, torch.Tensor) and output.shape == spec.shape else output


def _flat(spec: TensorSpec, tensor: Tensor) -> Tensor:
    return spec.arrange(tensor).as_strided((spec.extent,), (1,))
