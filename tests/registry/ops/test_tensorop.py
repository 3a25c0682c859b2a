import operator

import numpy as np
import pytest

from registry import ParseError, parse_command
from tests.checks import only_case
from tests.naive import assert_reference_gives, drawn, keys


@pytest.mark.parametrize("mode", range(6))
@pytest.mark.parametrize(("first", "second", "beta"), [(1, 1, 0), (-0.5, 3, 0.25)])
def test_reference_matches_loops(mode, first, second, beta):
    case = only_case(f"tensorop -n 2 -c 3 -H 2 -W 2 -o {mode} -v 1.5 -A {first} -B {second} -G {beta}")
    inputs = drawn(case)
    y = np.zeros(case.output_shape)
    for at in np.ndindex(y.shape):
        if mode < 2:
            y[at] = 1.5 * inputs[0][at] if mode else 1.5
        else:
            combine = (operator.add, operator.mul, min, max)[mode - 2]
            y[at] = combine(first * inputs[0][at], second * inputs[1][at]) + beta * inputs[-1][at]
    assert_reference_gives(case, inputs, y)


def test_flags_without_effect_leave_the_key():
    assert len(keys("tensorop -o 1", "tensorop -o 1 -A 2 -G 1")) == 1
    assert len(keys("tensorop -o 2", "tensorop -o 2 -v 5")) == 1


def test_a_fill_only_writes():
    assert only_case("tensorop").bytes() == 4 * 64 * 3 * 32 * 32


@pytest.mark.parametrize(("flags", "cause"), [("-o 6", "one of 0"), ("-v 1e6", "does not fit float16")])
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"tensoropfp16 {flags}")
