"""Values that are new in every run do not make a kernel near its limit fail at random."""

import pytest

from farm.core.checks import Mismatch
from farm.measure.tolerance import tolerance
from tests.checks import built_in, checked_call, only_case


@pytest.mark.parametrize(
    ("draw", "share", "is_refused"), [("main", 1.4, True), ("second", 1.4, False), ("second", 4, True)]
)
def test_only_seeded_values_decide_a_small_miss(draw, share, is_refused):
    case = only_case("gemm -m 64 -n 64 -k 64 -F 1")
    right, error = built_in(case), [0.0]

    def kernel(*inputs):
        output = right(*inputs)
        return output + error[0] * output.square().mean().sqrt()

    checked = checked_call(case, kernel)
    error[0] = share * tolerance(case, case.outputs()[0]).rms
    if is_refused:
        with pytest.raises(Mismatch):
            checked.time(getattr(checked.draws, draw))
    else:
        checked.time(getattr(checked.draws, draw))
