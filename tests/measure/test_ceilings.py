"""Which times are implausible, on a device with the ceilings that are published for an H100."""

from types import SimpleNamespace

import pytest

from farm.measure import ceilings
from tests.checks import only_case

PEAKS = {"float32": 52e12, "bfloat16": 750e12, "float16": 750e12}
SIZES = "-m 8192 -n 8192 -k 8192"


@pytest.mark.parametrize(
    ("line", "uses_tf32", "flops_per_s", "is_plausible"),
    [
        (f"scaled_mm {SIZES}", False, 1610e12, True),
        (f"scaled_mm {SIZES}", False, 13000e12, False),
        (f"gemm {SIZES}", True, 1000e12, True),
        (f"gemm {SIZES}", False, 1000e12, False),
    ],
)
def test_matrix_units_bound_the_arithmetic_that_has_no_probe(
    monkeypatch, line, uses_tf32, flops_per_s, is_plausible
):
    monkeypatch.setattr(ceilings, "_cached_peak", lambda device, dtype: PEAKS.get(dtype, 0.0))
    monkeypatch.setattr(ceilings, "_cached_bandwidth", lambda device: 3e12)
    case, device = only_case(line), SimpleNamespace(uses_tf32=lambda case: uses_tf32)
    assert (ceilings.implausibility(case, case.flops() / flops_per_s, device) is None) == is_plausible
