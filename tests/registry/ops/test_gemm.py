import random

import numpy as np
import pytest

from registry import parse_command
from tests.checks import only_case
from tests.naive import assert_reference_gives, drawn, gradient, keys


def naive(a, b):
    y = np.zeros((*a.shape[:-1], b.shape[-1]))
    for *batch, row, column in np.ndindex(y.shape):
        y[(*batch, row, column)] = sum(
            a[(*batch, row, i)] * b[(*batch, i, column)] for i in range(a.shape[-1])
        )
    return y


def test_plain_gemm_takes_a_and_b():
    case = only_case("gemm -m 3 -n 4 -k 5")
    assert (case.m, case.n, case.k, case.batch, case.alpha, case.beta) == (3, 4, 5, 1, 1, 0)
    assert [(spec.shape, spec.strides) for spec in case.inputs()] == [((3, 5), (5, 1)), ((5, 4), (4, 1))]
    assert case.flops() == 120


@pytest.mark.parametrize(
    ("flags", "strides"),
    [
        ("-u 1", [(1, 3), (4, 1), (4, 1)]),
        ("-v 1", [(5, 1), (1, 5), (4, 1)]),
        ("-C 1", [(1, 3), (1, 5), (1, 3)]),
        ("-C 1 -u 1", [(5, 1), (1, 5), (1, 3)]),
    ],
)
def test_transposes_change_strides_alone(flags, strides):
    case = only_case(f"gemm -m 3 -n 4 -k 5 {flags}")
    assert [spec.strides for spec in case.inputs() + case.outputs()] == strides


@pytest.mark.parametrize(
    ("dialect", "forw", "direction", "shape"),
    [
        ("miopen", 0, "fwd", (3, 4)),
        ("miopen", 2, "bwd", (3, 5)),
        ("miopen", 3, "fwd", (3, 4)),
        ("boo", 1, "fwd", (5, 4)),
        ("boo", 2, "bwd", (5, 3)),
        ("boo", 3, "wrw", (3, 4)),
    ],
)
def test_boo_swaps_m_and_k_and_has_gradients(dialect, forw, direction, shape):
    (case,) = parse_command(f"gemm --a_h 3 --b_w 4 --a_w 5 -F {forw}", dialect)
    assert (case.direction, case.output_shape) == (direction, shape)


def test_flags_without_effect_leave_the_key():
    assert len(keys("gemm -m 1 -n 4 -k 5", "gemm -m 1 -n 4 -k 5 -u 1", "gemm -m 1 -n 4 -k 5 -C 1 -v 1")) == 1
    assert len(keys("gemm -F 2", "gemm -F 2 -B 3")) == 1


@pytest.mark.parametrize("seed", range(24))
def test_reference_matches_loops(seed):
    pick = random.Random(seed).choice
    sizes = " ".join(f"-{flag} {pick([1, 2, 3])}" for flag in "mnkb")
    layout = " ".join(f"-{flag} {pick([0, 1])}" for flag in "uvC")
    alpha, beta = pick([1, -0.7]), pick([0, 1.5])
    case = only_case(f"iree-boo-driver gemm {sizes} {layout} -A {alpha} -B {beta} -F {seed % 3 + 1}")
    inputs = first, second, *c = drawn(case)
    anywhere = np.ones(case.output_shape)
    if case.direction == "fwd":
        expected = alpha * naive(first, second) + (beta * c[0] if beta else 0)
    elif case.direction == "bwd":
        expected = gradient(lambda a: alpha * naive(a, second), anywhere, first)
    else:
        expected = gradient(lambda b: alpha * naive(second, b), anywhere, first)
    assert_reference_gives(case, inputs, expected)
