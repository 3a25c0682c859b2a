import random

import pytest

from registry import ParseError, parse_command
from tests import naive
from tests.checks import only_case


def test_modes_and_the_logged_form():
    assert [spec.name for spec in only_case("addlayernorm -F 0").inputs()] == ["x", "x2"]
    assert only_case("addlayernormfp32 -n 4 -c 9 -F 1 -m 3") == only_case("addlayernorm -X 4x9 -o 1 -m 3")


@pytest.mark.parametrize(("flags", "cause"), [("-F 2", "no backward pass"), ("-m 1", "one of 2, 3")])
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"addlayernorm {flags}")


@pytest.mark.parametrize("mode", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_reference_against_a_naive_loop(seed, mode):
    rng = random.Random(seed)
    shape, text = naive.random_shape(rng, rng.randint(1, 5))
    axis = rng.randrange(len(shape))
    naive.assert_reference_agrees(
        only_case(f"addlayernorm -X {text} -o {axis} -e 0.01 -m {mode}"),
        lambda x, x2, **parameters: naive.layer_norm(x + x2, axis, 0.01, **parameters),
    )
