import math

import numpy as np
import pytest

from farm.core.checks import Mismatch
from registry import ParseError, parse_command
from tests.checks import check, only_case
from tests.naive import assert_reference_gives, drawn, gradient, keys


def naive(mode, a, b, g):
    return np.vectorize(
        [
            lambda x: x,
            lambda x: 1 / (1 + math.exp(-x)),
            lambda x: b * math.tanh(a * x),
            lambda x: max(x, 0),
            lambda x: math.log(1 + math.exp(x)),
            abs,
            lambda x: (a + b * x) ** g if a + b * x > 0 else 0,
            lambda x: min(max(x, 0), a),
            lambda x: x if x > 0 else a * x,
            lambda x: x if x > 0 else a * (math.exp(x) - 1),
            lambda x: min(max(x, a), b),
        ][mode],
        otypes=[float],
    )


@pytest.mark.parametrize("mode", range(11))
@pytest.mark.parametrize(("a", "b", "g"), [(0.3, 1.5, 2.5), (2, 3, -0.5)])
def test_reference_matches_loops(mode, a, b, g):
    forward, backward = parse_command(f"activ -n 2 -c 3 -H 2 -W 3 -m {mode} -A {a} -B {b} -G {g}")
    function = naive(mode, a, b, g)
    (x,) = drawn(forward)
    assert_reference_gives(forward, [x], function(x))
    inputs = drawn(backward)
    x = inputs[-1]
    if mode in (1, 2):
        x = np.log(x / (1 - x)) if mode == 1 else np.arctanh(x / b) / a
    assert_reference_gives(backward, inputs, gradient(function, x, inputs[0]), tolerance=1e-6)


def test_only_a_modes_own_parameters_are_in_the_key():
    assert len(keys("activ", "activ -m 3 -A 0 -B 0 -G 0")) == 1
    assert len(keys("activ -m 8 -A 0.1", "activ -m 8 -A 0.1 -B 7", "activ -m 8 -A 0.2")) == 2


@pytest.mark.parametrize(("flags", "cause"), [("-m 11", "one of 0"), ("-m 10 -A 2 -B 1", "empty")])
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"activ {flags}")


@pytest.mark.parametrize("flags", ["-m 8 -A 0.01", "-m 7 -A 6", "-m 4"])
def test_plain_relu_does_not_pass_for_its_kin_in_bfloat16(flags):
    with pytest.raises(Mismatch):
        check(only_case(f"activbfp16 -n 2 {flags} -F 1"), lambda x: x.relu())


def test_either_slope_at_a_kink_passes():
    case = only_case("activbfp16 -n 2 -m 10 -A 1 -B 6 -F 2")
    assert check(case, lambda dy, x: dy * ((x >= 1) & (x <= 6))).severity <= 1


def test_a_bound_beyond_the_dtype_runs():
    assert check(only_case("activfp16 -n 1 -m 7 -A 1e9 -F 1")).severity <= 1
