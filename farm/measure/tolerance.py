"""Bounds how far a correct output may lie from the float64 reference.

With `u` the unit roundoff of the output's dtype, `a` that of the accumulator, and `K` the number of terms in an
element, the RMS limit is `2.5 u + (32 slack + 2 sqrt(K)) a`. `slack` is 16 for convolutions, whose Winograd and FFT
kernels lose a digit. There is a worst limit too, because one wholly wrong element in a million barely moves the RMS.

Some vendors' kernels need more, and get it on every device alike. MIOpen's convolutions add partial sums in 16 bits:
up to 128 of them for a weight gradient, and 16 otherwise. Tensor cores truncate a 16-bit product into float32.
"""

import math

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Tolerance
from registry import Signature, TensorSpec
from registry.dtypes import HALVES, UNIT_ROUNDOFF
from registry.signature import PRODUCT

_TF32_ROUNDOFF = 2.0**-11

# A unit is the unit roundoff of a dtype. One rounding gives an RMS error of about 0.4 units, so this allows
# a few dozen roundings, but not one for each term of a sum.
_STORAGE_UNITS = 2.5
# This covers exp, rsqrt and short chains of arithmetic in the accumulator's precision.
_ARITHMETIC_UNITS = 32.0
# A running sum of K random terms has an error of about 0.3 sqrt(K) units.
_UNITS_PER_ROOT_TERM = 2.0
# The largest of a billion normal errors is 6 deviations, and the RMS bound already has a margin.
_WORST_OVER_RMS = 4.0
# Adding S partial sums in the output's dtype gave an RMS error of 0.245 sqrt(S) units, and a worst of 2.4 sqrt(S).
_RMS_PER_ROOT_PART, _WORST_PER_ROOT_PART = 0.28, 3.2
_FEWEST_TERMS_PER_PART = 16
_PARTS_OF_A_REDUCED_SUM = 128
# NVIDIA's tensor cores truncate, so their errors all have the same sign and add up to about K / 48 units.
_UNITS_PER_TRUNCATED_TERM = 1 / 32


def tolerance(signature: Signature, spec: TensorSpec, options: CheckOptions = DEFAULT_OPTIONS) -> Tolerance:
    """Returns the limits on the relative error of one output, if it is accumulated in at least float32."""
    if spec.dtype not in UNIT_ROUNDOFF:
        return Tolerance(0.0, 0.0)
    storage = UNIT_ROUNDOFF[spec.precision or spec.dtype]
    accumulator = min(storage, UNIT_ROUNDOFF["float32"])
    summing = _UNITS_PER_ROOT_TERM * math.sqrt(spec.reduction)
    if signature.multiplies and spec.dtype == "float32" and signature.dtype in HALVES:
        summing = max(summing, _UNITS_PER_TRUNCATED_TERM * spec.reduction)
    units = _ARITHMETIC_UNITS * spec.slack + summing
    parts = spec.partial_sums
    if options.reduced_precision_sums and signature.motif == PRODUCT:
        parts = _PARTS_OF_A_REDUCED_SUM
    root_parts = math.sqrt(min(parts, spec.reduction // _FEWEST_TERMS_PER_PART))
    rounding = _STORAGE_UNITS * max(storage, _TF32_ROUNDOFF if options.tf32 else 0.0)
    rms = max(rounding, _RMS_PER_ROOT_PART * root_parts * storage) + units * accumulator
    worst = max(_WORST_OVER_RMS * rms, _WORST_PER_ROOT_PART * root_parts * storage)
    # A few elements do not average out, so one of them may be at the worst bound by itself.
    rms = math.sqrt(rms**2 + (worst**2 - rms**2) / max(spec.elements, 1))
    return Tolerance(options.scale * rms, options.scale * worst)
