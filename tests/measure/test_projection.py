"""The projection passes right answers by itself, and no element escapes it."""

import itertools

import pytest
import torch

from farm.core.checks import CheckOptions, Mismatch
from farm.kernels.input_values import Inputs
from farm.measure.projection import Projection, slices_to_project
from registry import parse_command
from tests.checks import built_in, checked_call, only_case

CPU = torch.device("cpu")
LINES = (
    "conv -n 19 -c 9 -H 7 -W 6 -k 5 -p 1 -F 0",
    "conv -n 2 -c 17 -H 5 -W 6 -k 18 -u 2 -I NHWC -f NHWC -O NHWC -F 0",
    "conv -n 1 -c 3 -H 6 -W 6 -k 7 -b 1 -F 1",
    "conv -n 9 -c 3 -H 6 -W 6 -k 7 -b 1 -F 1",
    "conv -n 2 -c 3 -H 6 -W 6 -k 7 -F 4",
    "conv -n 5 -c 4 -H 6 -W 6 -k 6 -g 2 -F 3",
    "conv -m trans -n 2 -c 9 -H 4 -W 3 -k 6 -u 2 -Y 1 -F 0",
    "conv -m trans -n 9 -c 3 -H 4 -W 3 -k 6 -u 2 -F 0",
    "convfp16 -n 13 -c 8 -H 6 -W 6 -k 4 -F 0",
    "convbfp16 -n 8 -c 8 -H 6 -W 6 -k 4 -F 0",
    "gemm -m 5 -n 37 -k 9 -b 2 -A 2 -B 0.5",
    "gemmfp16 -m 5 -n 7 -k 9 -C 1 -u 1",
    "iree-boo-driver gemm --a_w 6 --a_h 10 --b_w 7 -F 2",
    "iree-boo-driver gemm --a_w 6 --a_h 10 --b_w 7 -F 3",
    "hipblaslt-bench -m 6 -n 5 -k 8 --transA T --bias_vector",
)
each_case = pytest.mark.parametrize(
    "case", [case for line in LINES for case in parse_command(line)], ids=lambda case: case.command()
)


@pytest.fixture(autouse=True)
def small_cases_are_projected(monkeypatch):
    monkeypatch.setattr("farm.measure.projection.LEAST_FLOPS", 0)


@each_case
def test_a_right_answer_needs_no_full_reference(case):
    assert checked_call(case).acceptance.method == "projection"


@each_case
def test_one_wrong_element_is_suspect_wherever_it_is(case):
    inputs = Inputs(case, CPU, seed=3)
    slices = slices_to_project(case)
    projection = Projection(inputs, slices, seed=3)
    right = built_in(case)(*inputs.tensors)
    right = right[0] if isinstance(right, tuple) else right
    error = 1.5 * projection.accept([right]).limits.worst * float(right.float().square().mean().sqrt())
    corners = [sorted({0, size - 1}) for size in right.shape]
    corners[slices.output_axis] = range(right.shape[slices.output_axis])
    for index in itertools.product(*corners):
        saved = right[index].clone()
        right[index] += error
        assert projection.accept([right]) is None, index
        right[index] = saved


@pytest.mark.parametrize("suffix", ["", "bfp16"])
@pytest.mark.parametrize("seed", range(8))
def test_errors_that_could_cancel_between_slices_do_not(suffix, seed):
    case = only_case(f"conv{suffix} -n 16 -c 8 -H 6 -W 6 -k 4 -F 1")
    inputs = Inputs(case, CPU, seed)
    projection = Projection(inputs, slices_to_project(case), seed)
    right = built_in(case)(*inputs.tensors)
    same_error_in_every_image = right.clone()
    same_error_in_every_image[:, 1, 2, 3] += 0.1 * right.float().std()
    assert projection.accept([same_error_in_every_image]) is None
    for other in range(1, 16):
        swapped = right.clone()
        swapped[[0, other]] = right[[other, 0]]
        assert projection.accept([swapped]) is None


@pytest.mark.parametrize(
    "line",
    [
        "convint8 -n 8 -c 8 -H 6 -W 6 -k 8 -F 1",
        "conv -n 8 -c 8 -H 6 -W 6 -k 8 -b 1 -F 2",
        "conv -n 8 -c 8 -H 6 -W 6 -k 8 -g 2 -F 4",
        "hipblaslt-bench -m 16 -n 16 -k 8 --activation_type relu",
        "gemm -m 64 -n 3 -k 8",
        "softmax -n 8 -c 8 -H 2 -W 2 -F 1",
    ],
)
def test_other_cases_are_checked_in_full(line):
    assert checked_call(only_case(line)).acceptance.method == "full"


def test_the_full_reference_can_be_asked_for():
    case = only_case("gemm -m 32 -n 32 -k 8")
    assert checked_call(case, options=CheckOptions(full=True)).acceptance.method == "full"


@pytest.mark.parametrize(
    "spoil", [lambda a: a.neg_(), lambda a: a.copy_(a.flip(0)), lambda a: a[7, 5].mul_(1 + 2**-23)]
)
def test_any_change_to_a_large_input_is_noticed(spoil):
    with pytest.raises(Mismatch, match="input a was modified"):
        checked_call(only_case("gemm -m 512 -n 8 -k 512"), lambda a, b: (a @ b, spoil(a))[0])


def test_pooled_inputs_follow_the_seed_and_fill_the_range():
    case = only_case("gemm -m 512 -n 8 -k 512")
    one, same, other = (Inputs(case, CPU, seed).tensors[0] for seed in (1, 1, 2))
    assert torch.equal(one, same) and float((one == other).float().mean()) < 0.001
    assert -1 <= one.min() < -0.999 and 0.999 < one.max() <= 1 and abs(one.mean()) < 0.01
    assert len(one.unique(dim=0)) == len(one)
