"""A reference is made in slices only where that is sound, and then judges as the whole one does."""

from types import SimpleNamespace

import pytest
import torch

from farm.core.checks import Mismatch
from farm.kernels.input_values import Inputs
from farm.measure import memory
from farm.measure.checker import reference_for
from farm.measure.memory import Room, TooLarge
from farm.measure.placement import place_reference
from registry import Unsupported
from registry.implementations import temporary_registrations
from tests.checks import built_in, only_case
from tests.large_cases import checked_within, problem_case, wrong_at_the_end

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with temporary_registrations():
        yield


def matrix():
    return torch.randn(301, 96)


def two_squares():
    return torch.randn(256, 256), torch.randn(256, 256)


def small_room(case, share=0.1):
    return Room(memory.resident_bytes(case) + int(share * memory.reference_bytes(case)))


def device_with(room):
    return SimpleNamespace(memory_bytes=lambda: room.device, host_memory_bytes=lambda: room.host)


def assert_slices_judge_alike(case, room):
    memory.refuse_if_too_large(case, device_with(room))
    inputs, function = Inputs(case, CPU, 0), built_in(case)
    placement = place_reference(inputs, room)
    assert placement.slicing and placement.slice_length < placement.slicing.extent
    whole, sliced = reference_for(inputs), reference_for(inputs, placement=placement)
    outputs = function(*inputs.tensors)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    wanted, found = whole.judge(outputs), sliced.judge(outputs)
    assert (found.rms_error, found.max_error) == pytest.approx((wanted.rms_error, wanted.max_error), rel=1e-4)
    assert (found.limits.rms, found.limits.worst) == pytest.approx((wanted.limits.rms, wanted.limits.worst))
    with pytest.raises(Mismatch) as refusal:
        sliced.judge(wrong_at_the_end(function)(*inputs.tensors))
    assert f"at {[size - 1 for size in case.output_shape]}" in str(refusal.value)
    return placement.slicing


@pytest.mark.parametrize(
    "line",
    [
        "activ -n 37 -c 8 -H 8 -W 8 -F 1",
        "softmaxfp16 -n 37 -c 8 -H 8 -W 8 -F 2",
        "conv -n 37 -c 4 -H 8 -W 8 -k 4 -F 1",
        "gemm -m 64 -n 301 -k 32",
        """aten::relu "[[301, 64]]" "['float']" "[[64, 1]]" "['']" """,
    ],
)
def test_an_op_is_judged_in_slices_as_it_is_whole(line):
    case = only_case(line)
    assert_slices_judge_alike(case, small_room(case, 0.2))


@pytest.mark.parametrize(
    ("reference", "inputs", "input_axes"),
    [
        (lambda x: x.relu(), matrix, (0,)),
        (lambda x: x.softmax(0), matrix, (1,)),
        (lambda x: x.argmax(1), matrix, (0,)),
        (lambda x: x.sigmoid(), lambda: matrix().bfloat16(), (0,)),
        (lambda x: x.where(x > -2, torch.nan).where(x < 2, torch.inf), matrix, (0,)),
        (lambda a, b: a @ b, two_squares, (0, None)),
    ],
)
def test_a_problem_is_judged_in_slices_as_it_is_whole(reference, inputs, input_axes):
    case = problem_case(reference, inputs)
    room = small_room(case, 0.45 if len(input_axes) > 1 else 0.1)
    assert assert_slices_judge_alike(case, room).input_axes == input_axes


def later_rows_doubled(x):
    y = x.cumsum(1)
    y[250:] *= 2
    return y


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x / x.norm(),
        lambda x: x - x.mean(),
        lambda x: x.softmax(0).cumsum(1),
        lambda x: x.cumsum(1) / len(x),
        lambda x: x.triu(),
        later_rows_doubled,
    ],
)
def test_slices_that_would_give_another_answer_are_not_used(reference):
    case = problem_case(reference, matrix)
    with pytest.raises(TooLarge, match=r"cannot be made in slices.*--memory-limit") as refusal:
        place_reference(Inputs(case, CPU, 0), small_room(case, 0.25))
    assert "--max-batch" not in str(refusal.value)


def test_a_batch_norm_that_cannot_fit_is_refused_with_advice_that_helps():
    case = only_case("bnorm -n 16 -c 8 -H 16 -W 16 -m 1 -F 1")
    with pytest.raises(TooLarge, match="--max-batch"):
        memory.refuse_if_too_large(case, device_with(small_room(case)))


def test_a_constant_problem_is_refused_in_slices_too():
    case = problem_case(lambda x: x * 0 + 1, matrix)
    with pytest.raises(Unsupported, match="constant"):
        checked_within(small_room(case), case, built_in(case))


def test_only_a_slow_check_extends_the_time_limit():
    case, allowed = problem_case(lambda x: x.relu(), matrix), []
    checked_within(Room(memory.estimated_bytes(case)), case, torch.relu, allow_time=allowed.append)
    assert not allowed
    checked_within(small_room(case), case, torch.relu, allow_time=allowed.append)
    assert len(allowed) >= 6 and all(allowed[::2]) and not any(allowed[1::2])
