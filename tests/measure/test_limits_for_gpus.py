"""The vendors' ways of summing, simulated on a CPU, must pass, and the planted bugs must still be refused."""

import pytest
import torch

from farm.core.checks import CheckOptions, Mismatch
from tests.checks import check, only_case
from tests.measure import test_numerics as planted

HALVES = pytest.mark.parametrize("suffix", ["fp16", "bfp16"])
BUGS = (
    planted.one_element_off_by_a_fifth_of_the_typical,
    planted.last_row_repeats_the_one_before,
    planted.dropped_last_term,
    planted.scaled_by_two_percent,
    planted.operand_rounded_to_8_bit_float,
    planted.all_zero,
)


def weight_gradient(suffix, terms, product, channels=96):
    case = only_case(f"conv{suffix} -n {terms} -c {channels} -k {channels} -H 1 -W 1 -y 1 -x 1 -F 4")
    return check(case, lambda dy, x: product(dy[..., 0, 0].T, x[..., 0, 0])[..., None, None])


@HALVES
@pytest.mark.parametrize(("splits", "channels"), [(16, 384), (32, 384), (64, 384), (128, 384), (128, 4)])
def test_weight_gradients_whose_parts_are_added_in_16_bits_pass(suffix, splits, channels):
    figures = weight_gradient(
        suffix, 2048, lambda a, b: planted.running_sum(a, b, a.dtype, 2048 // splits), channels
    )
    assert figures.severity <= 1


@HALVES
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_bugs_in_a_weight_gradient_are_refused(suffix, bug):
    with pytest.raises(Mismatch):
        weight_gradient(suffix, 4096, bug)


@HALVES
@pytest.mark.parametrize(("terms", "step"), [(256, 1), (8192, 16)])
def test_a_narrow_accumulator_in_a_weight_gradient_is_refused(suffix, terms, step):
    with pytest.raises(Mismatch):
        weight_gradient(suffix, terms, lambda a, b: planted.running_sum(a, b, a.dtype, step))


def on_tensor_cores(a, b):
    """Adds 16 exact products at a time, and rounds towards zero."""
    total = torch.zeros(len(a), b.shape[1])
    for left, right in zip(a.double().split(16, 1), b.double().split(16), strict=True):
        exact = total + left @ right
        total = exact.float()
        total = torch.where(total.abs() > exact.abs(), total.nextafter(torch.zeros(())), total)
    return total


def into_float32(terms, product):
    line = f"rocblas-bench -f gemm_ex -r f16_r --c_type f32_r --d_type f32_r -m 24 -n 24 -k {terms}"
    line += " --lda 24 --ldc 24 --ldd 24"
    return check(only_case(line), lambda a, b: product(a, b).T.contiguous().T)


@pytest.mark.parametrize("terms", [16384])
def test_tensor_cores_that_truncate_pass(terms):
    assert into_float32(terms, on_tensor_cores).severity <= 1


@pytest.mark.parametrize("terms", [16384, 65536])
@pytest.mark.parametrize(
    "bug", [lambda a, b: planted.product(a, b).float(), lambda a, b: a[:, 1:].float() @ b[1:].float()]
)
def test_a_float32_result_that_was_rounded_or_lacks_a_term_is_refused(terms, bug):
    with pytest.raises(Mismatch):
        into_float32(terms, bug)


@pytest.mark.parametrize(
    ("suffix", "product", "options"),
    [
        ("", lambda a, b: planted.keep_bits(a, 11) @ planted.keep_bits(b, 11), CheckOptions(tf32=True)),
        (
            "fp16",
            lambda a, b: planted.running_sum(a, b, a.dtype, 16),
            CheckOptions(reduced_precision_sums=True),
        ),
        ("", lambda a, b: a @ b * 1.00003, CheckOptions(scale=10)),
    ],
)
def test_each_setting_admits_what_it_names_and_no_bug(suffix, product, options):
    case = only_case(f"MIOpenDriver gemm{suffix} -m 128 -n 128 -k 2048")
    with pytest.raises(Mismatch):
        check(case, product)
    assert check(case, product, options=options).severity <= 1
    with pytest.raises(Mismatch):
        check(case, planted.dropped_last_term, options=options)
