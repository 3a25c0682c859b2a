"""Summarises a kernel's answer for input values that are the same in every run, and on every device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from farm.core.answers import Answer
from farm.core.checks import Tolerance
from farm.kernels.input_values import Inputs
from farm.measure.checked_call import CheckedCall
from farm.measure.draws import Draw
from farm.measure.outputs import Outputs
from farm.measure.placement import HOST

# Stored baselines were made with these numbers.
_SEED = 0x616E73
_PARTS = 32
_FILL = 1e4  # An element of this size is taken for a fill value, such as a mask's.
_LEAST_LIMIT = 1e-12  # The sums themselves are rounded.


def summarise_answer(checked: CheckedCall) -> Answer:
    """Makes one more checked call, and returns the summary of its outputs."""
    signature = checked.draws.inputs.signature
    values = Inputs(signature, HOST, _SEED)  # Each model of GPU draws other values from one seed.
    digest = " ".join(str(part[-1]) for part in Outputs(tuple(values.tensors)).checksum()[1:])  # type: ignore[index]
    draw = Draw(_SEED, snapshot=values.snapshot())
    del values
    options = checked.draws.options

    def summarise(outputs: Sequence[Tensor]) -> Answer:
        assert draw.checker
        series = [
            found
            for output, limits in zip(outputs, draw.checker.limits(), strict=True)
            for found in _project(output, limits)
        ]
        return Answer(
            inputs=digest,
            options=f"{options.tf32} {options.reduced_precision_sums} {options.scale}",
            forms=[f"{spec.dtype}{list(spec.shape)}" for spec in signature.outputs()],
            sums=[sums for sums, _ in series],
            allowances=[[float(f"{size:.3g}") for size in allowances] for _, allowances in series],
        )

    return checked.read_outputs(draw, summarise)


def _project(output: Tensor, limits: Tolerance) -> list[tuple[list[float], list[float]]]:
    """Returns the sums of the output's parts with their allowances: first of the values, and then of their asinh.

    In the second, fill values cannot hide the other elements, and infinities and NaNs count too.
    """
    flat = (torch.view_as_real(output) if output.is_complex() else output).reshape(-1)
    parts, limit = flat.tensor_split(max(1, min(_PARTS, len(flat)))), max(limits.rms, _LEAST_LIMIT)
    squares = count = 0.0
    for part in parts:
        wide = part.to(HOST).double()
        ordinary = wide[wide.abs() < _FILL]
        squares, count = squares + float(ordinary.square().sum()), count + len(ordinary)
    typical, generator = math.sqrt(squares / max(count, 1)), torch.Generator().manual_seed(_SEED)
    plain: tuple[list[float], list[float]] = [], []
    compressed: tuple[list[float], list[float]] = [], []
    for part in parts:
        wide = part.to(HOST).double()
        # The weights are about 1 in size, and differ, so that swapped elements show.
        weights = torch.rand(len(wide), generator=generator, dtype=torch.float64).mul_(2).sub_(1)
        weights = weights.mul_(0.9).add_(weights.sign(), alpha=0.5)
        finite = wide.nan_to_num(0, 0, 0).clamp_(-1e100, 1e100)
        errors = finite.abs().clamp_(min=typical).mul_(limit)
        for (sums, allowances), values, allowed in (
            (plain, finite, errors),
            (compressed, wide.asinh().nan_to_num_(2e3, 1e3, -1e3), errors / finite.square().add_(1).sqrt_()),
        ):
            sums.append(float(weights @ values))
            allowances.append(float(torch.linalg.vector_norm(allowed)))
    return [plain, compressed]
