"""How far a correct output may lie from the float64 reference. docs/measuring.md derives the bounds."""

import math
from dataclasses import dataclass

from registry import TensorSpec

UNIT_ROUNDOFF = {
    "float8_e5m2fnuz": 2.0**-3,
    "float8_e4m3fnuz": 2.0**-4,
    "bfloat16": 2.0**-8,
    "float16": 2.0**-11,
    "float32": 2.0**-24,
    "float64": 2.0**-53,
}
_TF32_ROUNDOFF = 2.0**-11

# One rounding gives an RMS error of about 0.4 units, so this allows a few dozen, but not one per term.
_STORAGE_UNITS = 2.5
# Covers exp, rsqrt and short chains of arithmetic in the accumulator's precision.
_ARITHMETIC_UNITS = 32.0
# A running sum of K random terms errs by about 0.3 sqrt(K) units.
_UNITS_PER_ROOT_TERM = 2.0
# The largest of a billion normal errors is 6 deviations, and the RMS bound already has a margin.
_WORST_OVER_RMS = 4.0


@dataclass(frozen=True)
class Tolerance:
    rms: float
    worst: float


def tolerance(spec: TensorSpec, *, tf32: bool = False) -> Tolerance:
    """Bounds on the relative error of an output that was accumulated in at least float32."""
    if spec.dtype not in UNIT_ROUNDOFF:
        return Tolerance(0.0, 0.0)
    storage = UNIT_ROUNDOFF[spec.precision or spec.dtype]
    accumulator = min(storage, UNIT_ROUNDOFF["float32"])
    if tf32:
        storage = max(storage, _TF32_ROUNDOFF)
    units = _ARITHMETIC_UNITS * spec.slack + _UNITS_PER_ROOT_TERM * math.sqrt(spec.reduction)
    rms = _STORAGE_UNITS * storage + units * accumulator
    # A few elements do not average out, so one of them may be at the worst bound by itself.
    few_elements = math.sqrt(1 + (_WORST_OVER_RMS**2 - 1) / max(spec.elements, 1))
    return Tolerance(few_elements * rms, _WORST_OVER_RMS * rms)
