"""A gemm line and the ATen call that does the same work are one problem."""

import itertools
import random

import pytest
import torch

from registry import implementation
from registry.identity import adapted, problem_of, twins
from registry.implementations import select, temporary_registrations
from tests.checks import CPU, built_in, check, only_case

_FORMS = [
    f"gemm -m 3 -n 5 -k 7 -u {u} -v {v} -C {major} -b {batch} -B {beta}"
    for u, v, major, batch, beta in itertools.product((0, 1), (0, 1), (0, 1), (1, 2), (0, 2))
]
LINES = [
    *random.Random(0).sample(_FORMS, 16),
    "rocblas-bench -f gemm_ex -m 6 -n 4 -k 8 --transposeA T --lda 16 --ldb 8 --ldc 6 --ldd 6 --beta 0",
    "hipblaslt-bench -m 6 -n 4 -k 8 --transA T --bias_vector --bias_type f16_r",
    "iree-boo-driver gemm --a_w 3 --a_h 7 --b_w 5 -F 2",
    "iree-boo-driver gemm --a_w 3 --a_h 7 --b_w 5 -F 3",
]


@pytest.mark.parametrize("line", LINES)
def test_a_kernel_of_one_twin_is_right_for_the_other(line):
    case = only_case(line)
    calls = [each for each in twins(case) if each.op.startswith("aten::")]
    assert calls
    for twin in calls:
        assert problem_of(twin) == problem_of(case) and twin.key != case.key
        assert check(case, adapted(built_in(twin), twin, case)).severity <= 1
        assert check(twin, adapted(built_in(case), case, twin)).severity <= 1


@pytest.mark.parametrize(
    "other", ["gemm -m 3 -n 5 -k 8", "gemm -m 3 -n 5 -k 7 -u 1", "gemmfp16 -m 3 -n 5 -k 7"]
)
def test_another_size_layout_or_dtype_is_another_problem(other):
    assert problem_of(only_case(other)) != problem_of(only_case("gemm -m 3 -n 5 -k 7"))


def test_a_kernel_for_gemm_is_a_candidate_for_the_aten_call():
    call = next(each for each in twins(only_case("gemm -m 3 -n 5 -k 7")) if each.op == "aten::mm")
    with temporary_registrations():
        implementation("gemm", name="mine")(lambda case, target: torch.matmul)
        assert select(call, CPU)[0].name != "mine"
        assert check(call, select(call, CPU, "mine")[1]).severity <= 1
