import random

import numpy as np
import pytest

from registry import ParseError, parse_command
from tests import naive
from tests.checks import only_case


def test_default_is_both_directions_with_a_weight():
    assert [(case.direction, case.affine) for case in parse_command("t5layernorm")] == [
        ("fwd", True),
        ("bwd", True),
    ]


def test_logged_form_and_flags_without_effect():
    logged = only_case("t5layernormfp16 -n 2 -c 7 -W 16 -F 2 -m 4")
    assert logged.key == only_case("t5layernormfp16 -X 2x7x16 -e 1e-6 -F 2 -m 4").key


@pytest.mark.parametrize(("flags", "cause"), [("-o 1", "unknown flag -o"), ("-m 6", "one of 4, 5")])
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"t5layernorm {flags}")


def rms_norm(x, weight, eps):
    y, rstd = np.zeros(x.shape), np.zeros((*x.shape[:-1], 1))
    for row in np.ndindex(x.shape[:-1]):
        rstd[row] = 1 / np.sqrt(sum(value * value for value in x[row]) / x.shape[-1] + eps)
        y[row] = x[row] * rstd[row] * weight
    return [y, rstd]


@pytest.mark.parametrize("mode", [4, 5])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_reference_against_a_naive_loop(rank, mode):
    _, text = naive.random_shape(random.Random(rank), rank)
    forward, backward = parse_command(f"t5layernorm -X {text} -m {mode} -e 0.01")
    naive.assert_reference_agrees(forward, lambda x, weight=1.0: rms_norm(x, weight, 0.01))

    def gradients(dy, x, rstd, weight=1.0):
        dx = naive.gradient(lambda x: rms_norm(x, weight, 1e-5)[0], x, dy)
        return [dx] if mode == 4 else [dx, naive.gradient(lambda w: rms_norm(x, w, 1e-5)[0], weight, dy)]

    naive.assert_reference_agrees(backward, gradients)
