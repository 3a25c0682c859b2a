import random

import numpy as np
import pytest

from registry import ParseError, parse_command
from registry.dialects import read_tokens
from tests import naive
from tests.checks import only_case


@pytest.mark.parametrize(
    ("line", "logged", "shape"),
    [
        ("groupnorm", False, (32, 32, 14, 14, 14)),
        ("groupnorm -D 0 -H 0 -W 5", False, (32, 32, 5)),
        ("groupnormfp16 -n 2 -c 8 -H 3 -W 5", False, (2, 8, 14, 3, 5)),
        ("groupnormfp16 -n 2 -c 8 -H 3 -W 5", True, (2, 8, 3, 5)),
        ("groupnormfp32 -n 2 -c 8 -W 5", False, (2, 8, 5)),
    ],
)
def test_absent_dimensions(line, logged, shape):
    (case,) = read_tokens(line.split(), logged=logged).signatures
    assert case.output_shape == shape
    assert only_case(case.command()) == case


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("-g 5", "-g 5 does not divide -c 32"), ("-g 0", "1 or more"), ("-F 2", "no backward")],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"groupnorm {flags}")


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("seed", range(5))
def test_reference_against_a_naive_loop(seed, mode):
    rng = random.Random(seed)
    batch, groups, each = rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 3)
    sizes = f"-D {rng.choice([0, 2])} -H {rng.choice([0, 3])} -W 4"

    def loop(x, weight=None, bias=None):
        y, (mean, rstd) = np.zeros(x.shape), np.zeros((2, batch, groups))
        for n, c in np.ndindex(x.shape[:2]):
            g = c // each
            mean[n, g], variance = naive.mean_and_variance(x[n, g * each : (g + 1) * each])
            rstd[n, g] = 1 / np.sqrt(variance + 0.01)
            y[n, c] = (x[n, c] - mean[n, g]) * rstd[n, g]
            if mode:
                y[n, c] = y[n, c] * weight[c] + bias[c]
        return [y, mean, rstd]

    line = f"groupnorm -n {batch} -c {groups * each} -g {groups} {sizes} -m {mode} -e 0.01"
    naive.assert_reference_agrees(only_case(line), loop)
