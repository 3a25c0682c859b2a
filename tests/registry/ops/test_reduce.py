import math
import random

import numpy as np
import pytest

from farm.core.checks import Mismatch
from registry import ParseError, Unsupported, parse_command
from registry.dialects import read_tokens
from tests.checks import built_in, check, only_case
from tests.naive import assert_reference_gives, drawn, keys

NAIVE = [
    sum,
    math.prod,
    min,
    max,
    lambda terms: max(map(abs, terms)),
    lambda terms: sum(terms) / len(terms),
    lambda terms: sum(map(abs, terms)),
    lambda terms: math.hypot(*terms),
]


@pytest.mark.parametrize("seed", range(48))
def test_reference_matches_loops(seed):
    rng, mode = random.Random(seed), seed % 8
    shape = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
    dims = rng.sample(range(len(shape)), rng.randint(1, len(shape)))
    alpha, beta = rng.choice([1, -2]), rng.choice([0, 0.5])
    case = only_case(
        f"reduce{rng.choice(['', 'fp16', 'bfp16', 'fp64'])} -D {','.join(map(str, shape))} -O {mode} "
        f"-R {','.join(map(str, dims))} -I {rng.randint(0, 1)} -C {rng.choice([1, 6])} -A {alpha} -B {beta}"
    )
    inputs = drawn(case)
    rows = {}
    for at in np.ndindex(*shape):
        rows.setdefault(tuple(0 if dim in dims else i for dim, i in enumerate(at)), []).append(inputs[0][at])
    y, indices = np.zeros(case.output_shape), np.zeros(case.output_shape)
    for at, terms in rows.items():
        result = NAIVE[mode](terms)
        y[at] = alpha * result + beta * inputs[-1][at]
        if case.indices:
            indices[at] = [abs(term) if mode == 4 else term for term in terms].index(result)
    assert_reference_gives(case, inputs, y, *([indices] if case.indices else []))


def test_any_tied_index_passes_and_no_other():
    case = only_case("reduceint8 -D 4,2000 -R 1 -O 3 -I 1")

    def last_maximum(x, shift=0):
        best, found = x.flip(1).max(1, keepdim=True)
        assert (1999 - found != x.argmax(1, keepdim=True)).any()
        return best, (1999 - found + shift).int()

    assert check(case, last_maximum).severity <= 1
    for shift in (1, 5000, -5000):
        with pytest.raises(Mismatch, match="indices"):
            check(case, lambda x, shift=shift: last_maximum(x, shift))


@pytest.mark.parametrize(("mode", "function"), [(0, "sum"), (1, "prod"), (3, "amax")])
def test_half_of_a_long_row_does_not_pass_in_bfloat16(mode, function):
    case = only_case(f"reducebfp16 -D 16,20000 -R 1 -O {mode}")
    assert check(case).severity <= 1
    with pytest.raises(Mismatch):
        check(case, lambda x: getattr(x[:, :10000].float(), function)(1, keepdim=True).to(x.dtype))


def test_a_very_long_norm_gives_no_false_mismatch():
    assert check(only_case("reduce -D 2000000 -R 0 -O 6")).severity <= 1


def test_flags_without_effect_leave_the_key():
    assert len(keys("reduce", "reducefp -R 2,0 -I 1 -N 1")) == 1
    assert len(keys("reduce -O 3", "reduce -O 3 -C 6")) == 1
    assert len(keys("reducefp64", "reducefp64 -C 6")) == 1


def test_a_narrow_accumulator_is_not_widened_in_silence():
    (warning,) = read_tokens(["reducefp16", "-C", "0"]).warnings
    assert "float32 accumulator" in warning


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("-D 4,5", "dimension 2, but"), ("-R 1,1", "twice"), ("-D 4,0,2", "1 or more"), ("-F 2", "one of 0, 1")],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"reduce {flags}")


@pytest.mark.parametrize(("line", "reason"), [("reducefp8", "8-bit floats"), ("reduceint -O 5", "integer")])
def test_unsupported(line, reason):
    with pytest.raises(Unsupported, match=reason):
        built_in(only_case(line))
