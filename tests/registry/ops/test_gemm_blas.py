import math
import random

import numpy as np
import pytest

from registry import ParseError, Unsupported, parse_command
from registry.catalog import op_named
from registry.dialects import read_tokens
from tests.checks import built_in, check, only_case
from tests.command_line import ROOT
from tests.naive import assert_reference_gives, drawn, keys

SIZES = "-m 3 -n 4 -k 5"
ACTIVATIONS = {
    "none": lambda v: v,
    "relu": lambda v: max(v, 0),
    "swish": lambda v: v / (1 + math.exp(-v)),
    "gelu": lambda v: v * (1 + math.tanh(0.7978845608028654 * v * (1 + 0.044715 * v * v))) / 2,
}


def test_the_same_strides_are_the_same_problem_in_every_program():
    lines = (
        f"gemm {SIZES} -C 1 -v 1",
        f"rocblas-bench -f gemm -r s {SIZES} --transposeB T --lda 3 --ldb 4 --ldc 3 -i 9 -v 1 --batch 7",
        f"rocblas-bench -f gemm_strided_batched_ex {SIZES} --transposeB C --lda 1 --ldb 4 --ldc 9 --ldd 3",
        f"hipblaslt-bench --api_method c -r f32_r {SIZES} --transB T -v --scaleA 0 --bias_type f16_r --flush",
    )
    assert len(keys(*lines)) == 1


@pytest.mark.parametrize(
    ("line", "strides"),
    [
        (f"rocblas-bench {SIZES}", [(1, 128)] * 3),
        (f"rocblas-bench {SIZES} --lda 2 --ldb 2 --ldc 2", [(1, 3), (1, 5), (1, 3)]),
        (f"hipblaslt-bench {SIZES} --batch_count 2 --stride_a 0", [(15, 1, 3), (20, 1, 5), (12, 1, 3)]),
        (
            f"hipblaslt-bench {SIZES} --batch_count 2 --stride_b 20 --any_stride",
            [(0, 1, 3), (20, 1, 5), (12, 1, 3)],
        ),
    ],
)
def test_defaults_and_what_is_raised_are_the_clients(line, strides):
    case = only_case(line)
    assert [spec.strides for spec in case.inputs() + case.outputs()] == strides
    assert only_case(case.command()) == case


def test_leading_dimensions_and_batch_strides():
    case = only_case(
        f"rocblas-bench -f gemm_strided_batched {SIZES} --transposeA T --lda 7 --ldb 6 --ldc 4 "
        "--stride_a 0 --stride_c 20 --batch 2"
    )
    assert [spec.strides for spec in case.inputs() + case.outputs()] == [(0, 7, 1), (16384, 1, 6), (20, 1, 4)]


@pytest.mark.parametrize(
    ("line", "dtypes", "tf32"),
    [
        ("rocblas-bench", ("float32", "float32"), False),
        ("rocblas-bench -r h", ("float16", "float16"), False),
        ("rocblas-bench --math_mode 1", ("float32", "float32"), True),
        ("hipblaslt-bench", ("float16", "float16"), False),
        ("hipblaslt-bench -r bf16_r --d_type f32_r", ("bfloat16", "float32"), False),
        ("hipblaslt-bench -r f32_r --compute_type c_xf32_r", ("float32", "float32"), True),
    ],
)
def test_types(line, dtypes, tf32):
    case = only_case(line)
    assert ((case.dtype, case.outputs()[0].dtype), case.allows_tf32) == (dtypes, tf32)
    assert parse_command(case.command()) == (case,)


def test_a_narrow_compute_type_is_not_widened_in_silence():
    (warning,) = read_tokens(["hipblaslt-bench", "--compute_type", "f16_r"]).warnings
    assert "sums in float32" in warning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"hipblaslt-bench {SIZES} --batch_count 2 --stride_d 0 --any_stride", "overlap at stride 0; use 12"),
        ("rocblas-bench -f axpy -n 8 --incx 1", "'axpy' is not supported"),
        ("rocblas-bench --function=trsm", "'trsm' is not supported"),
        ("rocblas-bench -r f32_c", "complex types"),
        ("rocblas-bench --transA T", "unknown flag --transA"),
    ],
)
def test_rejections(line, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(line)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--scaleA --scaleB", "--scaleA 1"),
        ("--gradient --bias_vector --bias_source a", "--gradient"),
        ("--b_type bf16_r", "--b_type bf16_r"),
        ("--beta 1 --c_type f32_r", "--c_type f32_r"),
        ("--compute_type f64_r", "--compute_type f64_r"),
        ("-r f8_fnuz_r --d_type f16_r --alpha 2", "from float8_e4m3fnuz to float16"),
        ("--d_type f32_r", "only on a GPU"),
        ("-r i8_r --d_type i32_r --batch_count 2", "no batch"),
    ],
)
def test_what_torch_lacks_parses_but_is_unsupported(flags, reason):
    case = only_case(f"hipblaslt-bench {flags}")
    assert parse_command(case.command()) == (case,)
    with pytest.raises(Unsupported, match=reason):
        built_in(case)


@pytest.mark.parametrize("seed", range(60))
def test_reference_matches_loops(seed):
    pick = random.Random(seed).choice
    m, n, k, batch = (pick([1, 2, 3]) for _ in range(4))
    alpha, beta, bias, activation = pick([1, -2]), pick([0, 0.5]), pick([0, 1]), pick(list(ACTIVATIONS))
    layout = [f"--trans{name} {pick('NT')}" for name in "AB"]
    layout += [pick(["", f"--ld{name} 3", f"--ld{name} 5"]) for name in "abcd"]
    layout += [pick(["", f"--stride_{name} 0", f"--stride_{name} 2"]) for name in "abc"]
    case = only_case(
        f"hipblaslt-bench -r {pick(['f16_r', 'bf16_r', 's', 'd'])} -m {m} -n {n} -k {k} "
        f"{' '.join(layout)} {pick(['', '--stride_d 17'])} --alpha {alpha} --beta {beta} "
        f"--batch_count {batch} {'--bias_vector' * bias} --activation_type {activation}"
    )
    inputs = a, b, *addends = drawn(case)
    y = np.zeros(case.output_shape)
    for *at, row, column in np.ndindex(y.shape):
        total = alpha * sum(a[(*at, row, i)] * b[(*at, i, column)] for i in range(k))
        total += beta * addends[0][(*at, row, column)] if beta else 0
        y[(*at, row, column)] = ACTIVATIONS[activation](total + (addends[-1][row] if bias else 0))
    assert_reference_gives(case, inputs, y)
    small = op_named("gemm").shrink(case, 1)
    assert parse_command(small.command()) == (small,)
    assert check(small).severity <= 1


@pytest.mark.parametrize("sizes", ["-m 5 -n 4 -k 1", "-m 1 -n 4 -k 5", "-m 4 -n 1 -k 5 --transposeB T"])
def test_int8_with_a_dimension_of_one_is_exact(sizes):
    case = only_case(f"rocblas-bench -f gemm_ex {sizes} -r i8_r --c_type i32_r --d_type i32_r")
    assert check(case).max_error == 0


@pytest.mark.parametrize("stored", (ROOT / "tests/fixtures/blas-keys-v1.txt").read_text().splitlines())
def test_a_command_that_version_0_1_stored_keeps_its_key(stored):
    key, _, command = stored.partition(" ")
    assert only_case(command).key == key
