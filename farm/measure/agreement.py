"""Compares a kernel's output with PyTorch's own, which is far cheaper than the reference but can only accept."""

from torch import Tensor

from farm.core.checks import CheckOptions, Tolerance
from farm.measure.bands import Band, bands_of
from farm.measure.comparison import Comparison
from farm.measure.tolerance import tolerance
from registry import Signature, TensorSpec


def agrees(
    case: Signature,
    spec: TensorSpec,
    output: Tensor,
    wanted: Tensor,
    options: CheckOptions | None,
    least: Tolerance | None = None,
) -> bool:
    """Says whether one output is within the limits of the default's. Without options, it must be equal to it."""
    is_float = output.is_floating_point()
    limits = tolerance(case, spec, options or CheckOptions())
    if least and is_float:
        limits = Tolerance(max(limits.rms, least.rms), max(limits.worst, least.worst))
    for band in bands_of(wanted) if options and is_float else [Band(0, None)]:
        comparison = Comparison(spec, band.typical, band.ceiling)
        comparison.add(output, wanted.double() if is_float else wanted, lambda index: [index])
        if not comparison.passes(band.limits(limits)):
            return False
    return True
