"""The checker, proved both ways: every planted bug is refused, and every correct variant passes."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from farm.core.checks import Mismatch
from farm.measure.failures import failure_columns
from tests.checks import check, only_case

each_dtype = pytest.mark.parametrize("suffix", ["", "fp16", "bfp16"], ids=["fp32", "fp16", "bf16"])
each_length = pytest.mark.parametrize("length", [16, 512, 8192])


@pytest.fixture(autouse=True, params=["full", "projection"])
def method(request, monkeypatch):
    """Every proof must hold as well where only a projection is looked at first."""
    if request.param == "projection":
        monkeypatch.setattr("farm.measure.projection.LEAST_FLOPS", 0)
        monkeypatch.setattr("farm.measure.checked_call._CHEAP_FLOPS", 0)


def each(*functions):
    return pytest.mark.parametrize("function", functions, ids=lambda function: function.__name__)


def product_case(suffix, length, rows=12, columns=10):
    """A 1x1 convolution of single pixels: a matrix product that every dtype has a command for."""
    return only_case(f"conv{suffix} -n {rows} -c {length} -k {columns} -H 1 -W 1 -y 1 -x 1 -F 1")


def of_matrices(function):
    return lambda x, w: function(x[..., 0, 0], w[..., 0, 0].t())[..., None, None]


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def running_sum(a, b, dtype, step=1):
    total = torch.zeros(len(a), b.shape[1], dtype=dtype)
    for left, right in zip(a.float().split(step, 1), b.float().split(step), strict=True):
        total += (left @ right).to(dtype)
    return total.to(a.dtype)


def keep_bits(tensor, bits):
    mantissa, exponent = torch.frexp(tensor.float())
    return torch.ldexp((mantissa * 2**bits).round() / 2**bits, exponent)


# Correct variants


def one_term_at_a_time(a, b):
    return running_sum(a, b, torch.float32)


def reversed_order(a, b):
    return product(a.flip(1), b.flip(0))


def split_k_with_rounded_parts(a, b):
    return running_sum(a, b, a.dtype, step=len(b) // 4)


def in_float64(a, b):
    return (a.double() @ b.double()).to(a.dtype)


def strassen(a, b):
    (p, q), (r, s) = (half.chunk(2, 1) for half in a.float().chunk(2))
    (t, u), (v, w) = (half.chunk(2, 1) for half in b.float().chunk(2))
    m1, m2, m3, m4 = (p + s) @ (t + w), (r + s) @ t, p @ (u - w), s @ (v - t)
    m5, m6, m7 = (p + q) @ w, (r - p) @ (t + u), (q - s) @ (v + w)
    rows = torch.cat([m1 + m4 - m5 + m7, m3 + m5], 1), torch.cat([m2 + m4, m1 - m2 + m3 + m6], 1)
    return torch.cat(rows).to(a.dtype)


@each_dtype
@each_length
@each(product, one_term_at_a_time, reversed_order, split_k_with_rounded_parts, in_float64, strassen)
def test_correct_products_pass(function, length, suffix):
    assert check(product_case(suffix, length), of_matrices(function)).severity <= 1


@each_dtype
@pytest.mark.parametrize("length", [4, 256])
@each(product, split_k_with_rounded_parts)
def test_one_element_outputs_pass_even_when_their_terms_cancel(function, length, suffix):
    case = product_case(suffix, length, rows=1, columns=1)
    assert max(check(case, of_matrices(function), seed).severity for seed in range(60)) <= 1


def winograd(x, w):
    """F(4x4, 3x3) in float32, with its matrices derived from the points 0, 1, -1, 2, -2 and infinity."""

    def evaluation(terms):
        finite = torch.tensor([0.0, 1, -1, 2, -2], dtype=torch.float64)[:, None] ** torch.arange(terms)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    out, taps, data = evaluation(4).t().float(), evaluation(3).float(), evaluation(6).inverse().t().float()
    tiles = data @ x.float().unfold(2, 6, 4).unfold(3, 6, 4) @ data.t()
    y = out @ torch.einsum("ncijuv,kcuv->nkijuv", tiles, taps @ w.float() @ taps.t()) @ out.t()
    return y.transpose(3, 4).flatten(4).flatten(2, 3).to(x.dtype).contiguous()


def fft(x, w):
    size = x.shape[2:]
    spectra = torch.fft.rfft2(x.float()), torch.fft.rfft2(w.float(), size).conj()
    y = torch.fft.irfft2(torch.einsum("ncuv,kcuv->nkuv", *spectra), size)
    return y[..., :-2, :-2].to(x.dtype).contiguous()


@each_dtype
@pytest.mark.parametrize("channels", [3, 256])
@each(winograd, fft)
def test_fast_convolution_algorithms_pass(function, channels, suffix):
    case = only_case(f"conv{suffix} -n 2 -c {channels} -H 18 -W 18 -k 8 -F 1")
    assert check(case, function).severity <= 1


# Wrong values


def one_element_off_by_a_fifth_of_the_typical(a, b):
    c = product(a, b)
    c[7, 3] += 0.2 * c.float().std()
    return c


def last_row_repeats_the_one_before(a, b):
    c = product(a, b)
    c[-1] = c[-2]
    return c


def dropped_last_term(a, b):
    return product(a[:, :-1], b[:-1])


def scaled_by_two_percent(a, b):
    return product(a.float() * 1.02, b).to(a.dtype)


def operand_rounded_to_8_bit_float(a, b):
    return product(a, keep_bits(b, 4))


def all_zero(a, b):
    return product(a, b).zero_()


@each_dtype
@each_length
@each(
    one_element_off_by_a_fifth_of_the_typical,
    last_row_repeats_the_one_before,
    dropped_last_term,
    scaled_by_two_percent,
    operand_rounded_to_8_bit_float,
    all_zero,
)
def test_wrong_values_are_refused(function, length, suffix):
    if function is dropped_last_term and suffix == "bfp16":
        length = min(length, 2048)  # one term in 4096 is about what rounding the result to bfloat16 may lose
    with pytest.raises(Mismatch, match="y is wrong"):
        check(product_case(suffix, length), of_matrices(function))


@each_dtype
def test_one_wrong_element_in_a_million_is_refused(suffix):
    with pytest.raises(Mismatch, match=r"at \[7, 3, 0, 0\]"):
        check(product_case(suffix, 8, 1000, 1000), of_matrices(one_element_off_by_a_fifth_of_the_typical))


@each_dtype
@pytest.mark.parametrize(("length", "step"), [(256, 1), (8192, 16)])
def test_narrow_accumulator_is_refused(length, step, suffix):
    narrow = torch.bfloat16 if suffix == "bfp16" else torch.float16
    with pytest.raises(Mismatch, match="y is wrong"):
        check(product_case(suffix, length), of_matrices(lambda a, b: running_sum(a, b, narrow, step)))


@pytest.mark.parametrize(("suffix", "bits"), [("", 11), ("fp16", 8)], ids=["tf32", "bf16-for-fp16"])
@pytest.mark.parametrize("length", [16, 512, 8192, 131072])
def test_inputs_rounded_to_a_coarser_format_are_refused(length, suffix, bits):
    def coarse(a, b):
        return product(keep_bits(a, bits), keep_bits(b, bits)).to(a.dtype)

    with pytest.raises(Mismatch, match="y is wrong"):
        check(product_case(suffix, length, 6, 6), of_matrices(coarse))


@each_dtype
def test_wrong_padding_on_one_edge_is_refused(suffix):
    def replicates_the_bottom_row(x, w):
        padded = F.pad(x.float(), (1, 1, 1, 1))
        padded[:, :, -1] = padded[:, :, -2]
        return F.conv2d(padded, w.float()).to(x.dtype)

    with pytest.raises(Mismatch, match=r"at \[\d, \d, 31, "):
        check(only_case(f"conv{suffix} -n 2 -c 8 -k 4 -p 1 -q 1 -F 1"), replicates_the_bottom_row)


# Wrong form


def with_element(y, value):
    y[0, 1, 2, 3] = value
    return y


SMALL_CONV = "conv{} -n 2 -c 4 -H 7 -W 8 -k 3 -F 1"
SPOILED_FORMS = {
    "has shape": lambda y: y[:1],
    "has dtype float64": lambda y: y.double(),
    "wrong layout": lambda y: y.contiguous(memory_format=torch.channels_last),
    "returned 2 outputs": lambda y: (y, y),
    "returned 0 outputs": lambda y: (),
    "is a NoneType": lambda y: None,
    "got nan": lambda y: with_element(y, math.nan),
    "got -inf": lambda y: with_element(y, -math.inf),
}


@each_dtype
@pytest.mark.parametrize("message", SPOILED_FORMS)
def test_wrong_form_is_refused(message, suffix):
    with pytest.raises(Mismatch, match=message):
        check(only_case(SMALL_CONV.format(suffix)), lambda x, w: SPOILED_FORMS[message](F.conv2d(x, w)))


# Wrong behaviour over several calls. Each of these makes a function with a memory of its own.


def mutates_an_input():
    return lambda x, w: (F.conv2d(x, w), w[0, 0, 0].neg_())[0]


def stale_answer():
    answers = {}
    return lambda x, w: answers.setdefault(x.data_ptr(), F.conv2d(x, w))


def cached_weight():
    weights = {}
    return lambda x, w: F.conv2d(x, weights.setdefault(w.data_ptr(), w.clone()))


def leaves_part_of_a_reused_buffer_unwritten():
    buffers = {}

    def function(x, w):
        y = F.conv2d(x, w)
        buffer = buffers.setdefault("y", y)
        buffer[..., :-1] = y[..., :-1]
        return buffer

    return function


def accumulates_into_its_output():
    buffers = {}

    def function(x, w):
        y = F.conv2d(x, w)
        return buffers.setdefault("y", torch.zeros_like(y)).add_(y)

    return function


def wrong_once_it_is_timed():
    calls = itertools.count()
    return lambda x, w: F.conv2d(x, w) if next(calls) < 2 else with_element(F.conv2d(x, w), 100)


@each_dtype
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (mutates_an_input, "input w was modified"),
        (stale_answer, "stale answer"),
        (cached_weight, "y is wrong"),
        (leaves_part_of_a_reused_buffer_unwritten, r"y is wrong.*, 5\]"),
        (accumulates_into_its_output, "y is wrong"),
        (wrong_once_it_is_timed, "right at first"),
    ],
)
def test_wrong_behaviour_is_refused(make, message, suffix):
    with pytest.raises(Mismatch, match=message):
        check(only_case(SMALL_CONV.format(suffix)), make())


@pytest.mark.parametrize(("error", "may_be_rounding"), [(1.55, True), (3.0, False)])
def test_only_a_near_miss_is_said_to_be_perhaps_rounding(error, may_be_rounding):
    case = only_case("gemmbfp16 -m 64 -n 64 -k 64")
    scale = 1 + error * check(case).limits.rms
    with pytest.raises(Mismatch) as caught:
        check(case, lambda a, b: (scale * (a.float() @ b.float())).to(a.dtype))
    assert ("--tolerance-scale" in failure_columns(caught.value)["message"]) == may_be_rounding
