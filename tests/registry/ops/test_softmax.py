import itertools
import math

import numpy as np
import pytest

from farm.core.checks import Mismatch
from registry import ParseError, parse_command
from tests.checks import check, only_case
from tests.naive import assert_reference_gives, drawn, gradient, keys


def naive(x, algorithm, mode):
    y = np.zeros(x.shape)
    for n, c, h, w in np.ndindex(x.shape):
        row = x[n, :, h, w] if mode == 1 else x[n].ravel()
        share = math.exp(x[n, c, h, w]) / sum(map(math.exp, row))
        y[n, c, h, w] = math.log(share) if algorithm == 2 else share
    return y


@pytest.mark.parametrize(
    ("algorithm", "mode", "layout", "beta"),
    list(itertools.product((0, 1, 2), (0, 1), ("NCHW", "NHWC"), (0, 2))),
)
def test_reference_matches_loops(algorithm, mode, layout, beta):
    forward, backward = parse_command(
        f"softmax -n 2 -c 3 -H 1 -W 2 -a {algorithm} -m {mode} -L {layout} -A 0.5 -B {beta}"
    )
    inputs = drawn(forward)
    assert_reference_gives(forward, inputs, 0.5 * naive(inputs[0], algorithm, mode) + beta * inputs[-1])
    inputs = dy, y, *_ = drawn(backward)
    logits = y if algorithm == 2 else np.log(y)
    dx = gradient(lambda x: naive(x, algorithm, mode), logits, dy)
    assert_reference_gives(backward, inputs, 0.5 * dx + beta * inputs[-1], tolerance=1e-6)


def test_flags_without_effect_leave_the_key():
    assert len(keys("softmax -a 0", "softmax -a 1")) == 1
    assert len(keys("softmax -H 1 -W 1", "softmax -H 1 -W 1 -m 0 -L nhwc")) == 1
    assert len(keys("softmax", "softmax -a 2", "softmax -m 0", "softmax -L NHWC")) == 4


def test_an_unknown_algorithm_is_rejected():
    with pytest.raises(ParseError, match="one of 0, 1, 2"):
        parse_command("softmax -a 3")


def test_a_gradient_without_its_sum_is_seen_in_bfloat16():
    with pytest.raises(Mismatch):
        check(only_case("softmaxbfp16 -n 2 -c 30000 -H 1 -W 1 -F 2"), lambda dy, y: dy * y)
