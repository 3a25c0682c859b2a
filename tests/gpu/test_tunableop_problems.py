"""farm's names for products, against the parser with which torch tunes them offline."""

import functools
import random
import warnings
from unittest import mock

import pytest
import torch
from torch.cuda import tunable

from registry import TensorSpec
from registry.blas import BlasCall
from registry.ops.aten.products import blas_call as of_aten
from registry.ops.gemm.drop_in import blas_call as of_gemm
from tests.checks import only_case
from tests.rehearsal.blas import blas_problem


def random_matrix(draw, batch, rows, columns, dtype, *, padded):
    by_rows = draw.random() < 0.5
    leading = (columns if by_rows else rows) + (draw.choice((200, 264)) if padded else 0)
    strides = (leading, 1) if by_rows else (1, leading)
    whole = leading * (rows if by_rows else columns)
    return TensorSpec("", (*batch, rows, columns), dtype, (*[whole] * len(batch), *strides))


def what_torch_would_tune(line):
    """The operands of the product that torch makes for a line, and whether it adds a bias."""
    seen = []

    def on_meta(create):
        return lambda *args, **kwargs: create(*args, **kwargs | {"device": "meta"})

    with (
        mock.patch.multiple(
            torch,
            **{name: on_meta(getattr(torch, name)) for name in ("rand", "randn")},
            **dict.fromkeys(("mm", "bmm"), lambda a, b: seen.extend((a, b, False))),
        ),
        mock.patch.object(torch.nn.functional, "linear", lambda x, w, bias: seen.extend((x, w.T, True))),
        mock.patch.object(torch.backends.cuda, "matmul"),
        mock.patch.object(torch.cuda, "set_device"),
        warnings.catch_warnings(action="error"),
    ):
        tunable._process_single_offline_gemm(line, 0)
        return *seen, torch.backends.cuda.matmul.allow_tf32


def test_torch_reads_a_thousand_of_our_lines_as_the_products_they_are():
    draw, families = random.Random(0), set()
    for _ in range(1000):
        m, n, k = draw.sample(range(2, 200), 3)
        dtype, tf32 = draw.choice(("float16", "bfloat16", "float32", "float64")), draw.random() < 0.5
        batch = draw.choice([(), (), (draw.randint(2, 9),)])
        matrix = functools.partial(random_matrix, draw, batch, dtype=dtype)
        padded = draw.random() < 0.3
        # torch cuts padded factors out of matrices of max(n, k) rows, so m must fit into those.
        m = min(m, max(n, k)) if padded else m
        a, b = matrix(m, k, padded=padded), matrix(k, n, padded=padded)
        has_bias = not batch and (a.strides[1] == 1) != (b.strides[1] == 1) and draw.random() < 0.5
        call = BlasCall.of(a, b, TensorSpec("y", (*batch, m, n), dtype), has_bias=has_bias)
        op, parameters = call.tunableop_problem(tf32=tf32)
        families.add(op.partition("_")[0])

        *factors, with_bias, with_tf32 = what_torch_would_tune(f"{op},{parameters}")
        assert (with_bias, with_tf32) == (has_bias, tf32 and dtype == "float32")
        assert [(each.shape, each.stride()[-2:], each.dtype) for each in factors] == [
            (spec.shape, spec.strides[-2:], getattr(torch, dtype)) for spec in (a, b)
        ]
    assert len(families) == 3


def test_vectors_are_named_as_blas_demands():
    """torch's parser skips these, so the rehearsal's port of its CUDA code stands in."""
    draw = random.Random(1)
    for _ in range(300):
        m, n, k = draw.sample([1, *draw.sample(range(2, 50), 2)], 3)
        a, b = (random_matrix(draw, (), *shape, "float16", padded=False) for shape in ((m, k), (k, n)))
        call = BlasCall.of(a, b, TensorSpec("y", (m, n), "float16"))
        rows = (
            call.sizes[0 if call.transposes[0] == "N" else 2],
            call.sizes[2 if call.transposes[1] == "N" else 1],
        )
        assert call.sizes == (n, m, k) and call.leading == (*rows, n)
        tensors = (torch.empty_strided(each.shape, each.strides, dtype=torch.float16) for each in (a, b))
        assert call.tunableop_problem(tf32=False) == blas_problem(*tensors)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gemmfp16 -m 5 -n 7 -k 3 -v 1", "GemmTunableOp_Half_TN,tn_7_5_3_ld_3_3_7"),
        ("gemm -b 4 -m 5 -n 7 -k 3", "GemmStridedBatchedTunableOp_float_NN,nn_7_5_3_B_4_ld_7_3_7"),
        (
            "hipblaslt-bench -r bf16_r -m 7 -n 5 -k 3 --transA T --bias_vector",
            "GemmAndBiasTunableOp_BFloat16_TN,tn_7_5_3_ld_3_3_7",
        ),
        (
            "rocblas-bench -f gemm -r s --transposeB T -m 40 -n 9 -k 20 --lda 41 --ldb 11 --ldc 43",
            "GemmTunableOp_float_NT,nt_40_9_20_ld_41_11_43",
        ),
        (
            """aten::linear "[[2, 5, 3], [7, 3], [7]]" "['float', 'float', 'float']" """
            """"[[15, 3, 1], [3, 1], [1]]" "['', '', '']" """,
            "GemmAndBiasTunableOp_float_TN,tn_7_10_3_ld_3_3_7",
        ),
    ],
)
def test_cases_have_the_names_of_the_calls_that_they_make(line, expected):
    case = only_case(line)
    call = (of_gemm if case.op == "gemm" else of_aten)(case)
    assert ",".join(call.tunableop_problem(tf32=False)) == expected
