import random

import numpy as np
import pytest

from registry import ParseError, Unsupported, parse_command
from registry.dialects import read_tokens
from tests import naive
from tests.checks import built_in, check, only_case


@pytest.mark.parametrize(
    ("flags", "shape", "axis", "directions"),
    [
        ("", (100, 3, 32, 32), 3, ["fwd"]),
        ("-X 3x12x24 -o 1 -F 0", (3, 12, 24), 1, ["fwd", "bwd"]),
        ("-n 4 -c 20 -H 0 -o 2", (4, 20, 32), 2, ["fwd"]),
        ("-N 2 -C 0 -H 0 -W 8 -o 1 -u 1", (2, 8), 1, ["fwd", "bwd"]),
        ("-N 2 -D 5 -F 2", (2, 3, 5, 32, 32), 3, ["bwd"]),
        ("-X 2x3x4x5 -F 14 --use-aten", (2, 3, 4, 5), 3, ["bwd", "wrw", "bias"]),
    ],
)
def test_every_generation_of_flags(flags, shape, axis, directions):
    cases = parse_command(f"layernorm {flags}")
    assert [(c.shape, c.axis, c.direction) for c in cases] == [(shape, axis, each) for each in directions]


@pytest.mark.parametrize(("name", "logged"), [("layernormfp16", True), ("layernormfp32", False)])
def test_logged_line_has_only_the_dimensions_it_states(name, logged):
    reading = read_tokens(f"{name} -n 4 -c 7 -W 9 -F 1 -m 1".split(), logged=logged)
    assert [(case.shape, case.axis) for case in reading.signatures] == [((4, 7, 9), 2)]
    assert "the last is assumed" in reading.warnings[0]


def test_backward_gives_all_gradients_in_miopen_and_one_in_boo():
    def outputs(driver):
        return [spec.name for spec in only_case(f"{driver} layernorm -m 1 -F 2").outputs()]

    assert outputs("MIOpenDriver") == ["dx", "dweight", "dbias"]
    assert outputs("iree-boo-driver") == ["dx"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("-X 2x3x4x5,NHWC", "-X 2x3x4x5,60x1x15x3"),
        ("-X 2x3x4x5 --input-permutation 0 2 3 1", "-N 2 -C 3 -H 4 -W 5 -L nhwc -F 1"),
        ("-X 2x1x4x5,20x1x5x1", "-n 2 -c 1 -H 4 -W 5"),
        ("-F 2 -e 0.1", "-F 2"),
        ("-F 4 -m 1", "-F 4 -m 0"),
        ("-F 8 -m 1 -e 1", "-F 8"),
    ],
)
def test_same_problem_has_one_key(one, other):
    assert only_case(f"layernorm {one}").key == only_case(f"layernorm {other}").key


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-X 8x768", "-o 3 is not a dimension of an input of rank 2; -o 1 is the last"),
        ("-X 8x0x3", "sizes of 1 or more"),
        ("-X 8x4,8x1 -o 1", "packed"),
        ("-X 8x4,1 -o 1", "2 strides"),
        ("-X 8x4,NHWC -o 1", "rank 2"),
        ("-X 1x1x1x1x1x1x1x1x1", "at most 8"),
        ("-X 2x3x4x5 -n 2", "different ways"),
        ("-n 2 -C 3", "different ways"),
        ("--input-permutation 0 1 1 2", "each of 0 to 3 once"),
        ("-X 2x3x4x5,NCHW -L NHWC", "two different layouts"),
        ("-e -1", "0 or more"),
        ("-m 2", "one of 0, 1"),
        ("-F 6", "one of"),
    ],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"layernorm {flags}")


def test_rows_of_one_value_are_unsupported():
    with pytest.raises(Unsupported, match="more than one value"):
        built_in(only_case("layernorm -X 4x1 -o 1"))


def test_parameter_gradients_over_many_rows_stay_accurate_in_16_bits():
    assert check(only_case("layernormbfp16 -X 4096x16 -o 1 -m 1 -F 2")).severity <= 1


@pytest.mark.parametrize("forw", [1, 2, 4, 8])
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_reference_against_a_naive_loop(seed, mode, forw):
    rng = random.Random(seed * 100 + mode * 10 + forw)
    shape, text = naive.random_shape(rng, rng.randint(1, 4))
    axis, eps = rng.randrange(len(shape)), 1e-3 if forw == 1 else 1e-5
    ones = np.ones(shape[axis:])

    def loop(x=None, dy=None, weight=ones, bias=0.0, **saved):
        if forw == 1:
            return naive.layer_norm(x, axis, eps, weight, bias)
        dbias = naive.gradient(lambda bias: np.zeros(shape) + bias, ones, dy)
        if forw == 8:
            return [dbias]
        dx = naive.gradient(lambda x: naive.layer_norm(x, axis, eps, weight)[0], x, dy)
        dweight = naive.gradient(lambda weight: naive.layer_norm(x, axis, eps, weight)[0], weight, dy)
        return [dweight] if forw == 4 else [dx, dweight, dbias] if mode else [dx]

    naive.assert_reference_agrees(
        only_case(f"layernorm -X {text} -o {axis} -e {eps} -m {mode} -F {forw}"), loop
    )
