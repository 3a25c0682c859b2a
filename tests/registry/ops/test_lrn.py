import numpy as np
import pytest
import torch

from farm.core.checks import Mismatch
from registry import ParseError, parse_command
from tests.checks import check, only_case
from tests.naive import assert_reference_gives, drawn, gradient


def naive(x, mode, window, alpha=0.2, beta=0.6, k=1.5):
    def near(centre):
        return slice(max(centre - (window - 1) // 2, 0), centre + window // 2 + 1)

    y = np.zeros(x.shape)
    for n, c, h, w in np.ndindex(x.shape):
        if mode == "cross":
            mean = (x[n, near(c), h, w] ** 2).sum() / window
        else:
            mean = (x[n, c, near(h), near(w)] ** 2).sum() / window**2
        y[n, c, h, w] = x[n, c, h, w] / (k + alpha * mean) ** beta
    return y


@pytest.mark.parametrize("mode", ["cross", "within"])
@pytest.mark.parametrize("window", [1, 2, 3, 4, 9])
def test_reference_matches_loops(mode, window):
    forward, backward = parse_command(f"lrn -n 1 -c 3 -H 4 -W 3 -m {mode} -N {window} -A 0.2 -B 0.6 -K 1.5")
    (x,) = drawn(forward)
    assert_reference_gives(forward, [x], naive(x, mode, window))
    inputs = dy, x, *_ = drawn(backward)
    dx = gradient(lambda x: naive(x, mode, window), x, dy)
    assert_reference_gives(backward, inputs, dx, tolerance=1e-6)


def test_cross_is_torchs_function_for_an_odd_window():
    case = only_case("lrn -n 2 -c 9 -m cross -F 1")
    assert check(case, lambda x: torch.nn.functional.local_response_norm(x, 5, 0.001)).severity <= 1


def test_the_identity_does_not_pass_in_bfloat16():
    forward, backward = parse_command("lrnbfp16 -n 2 -A 0.0001")
    with pytest.raises(Mismatch):
        check(forward, lambda x: x.clone())
    with pytest.raises(Mismatch):
        check(backward, lambda dy, x, y, scale: dy * scale**-0.75)


@pytest.mark.parametrize("line", ["lrnfp16 -n 2 -N 1 -K 0", "lrnbfp16 -n 2 -B 6"])
def test_extreme_parameters_give_no_false_mismatch(line):
    assert all(check(case).severity <= 1 for case in parse_command(line))


@pytest.mark.parametrize(
    ("flags", "cause"), [("-K -1", "positive divisor"), ("-N 0", "1 or more"), ("-m across", "within, cross")]
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"lrn {flags}")
