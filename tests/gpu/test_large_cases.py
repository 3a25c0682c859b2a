"""A case whose tensors fit the GPU is checked within the memory that farm has planned for."""

import contextlib
import gc

import pytest
import torch

from farm.core.checks import Mismatch
from farm.measure import memory
from farm.measure.memory import Room, TooLarge
from farm.measure.placement import WHOLE
from farm.measure.turns import garbage_collection_paused
from registry.implementations import temporary_registrations
from tests.checks import built_in, only_case
from tests.large_cases import checked_within, problem_case, wrong_at_the_end

pytestmark = pytest.mark.gpu
HOST_BYTES = 1 << 30


def matrix():
    return torch.randn(1021, 512)


def normalized(x):
    return x / x.norm()


CASES = {
    "relu": lambda: problem_case(lambda x: x.relu(), matrix),
    "softmax": lambda: only_case("softmaxbfp16 -n 127 -c 64 -H 8 -W 8 -F 1"),
    "norm": lambda: problem_case(normalized, matrix),
    "batch norm": lambda: only_case("bnorm -n 16 -c 8 -H 64 -W 64 -m 1 -F 1"),
}


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with temporary_registrations(), torch.no_grad():
        yield


@contextlib.contextmanager
def allocating_at_most(limit):
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with garbage_collection_paused():
        yield
    assert limit / 8 < torch.cuda.max_memory_allocated() - before <= limit


def check_right_and_wrong(case, room):
    """Returns where the reference was. A wrong kernel takes the most memory, since it is judged twice."""
    with allocating_at_most(room.device):
        placement = checked_within(room, case, built_in(case), "cuda:0").draws.placement
    last = str([size - 1 for size in case.output_shape]).replace("[", r"\[")
    with allocating_at_most(room.device), pytest.raises(Mismatch, match=f"at {last}"):
        checked_within(room, case, wrong_at_the_end(built_in(case)), "cuda:0")
    return placement


@pytest.mark.parametrize("name", CASES)
def test_the_estimate_for_a_whole_reference_holds(name):
    case = CASES[name]()
    assert check_right_and_wrong(case, Room(memory.estimated_bytes(case), 0)) is WHOLE


@pytest.mark.parametrize("name", CASES)
def test_a_case_is_checked_in_little_more_than_its_tensors(name):
    case = CASES[name]()
    placement = check_right_and_wrong(case, Room(int(2.2 * memory.tensor_bytes(case)), HOST_BYTES))
    assert placement.is_on_host == ("norm" in name) != bool(placement.slicing)


def test_the_advice_names_the_host_only_if_its_memory_would_help():
    case = CASES["norm"]()
    with pytest.raises(TooLarge, match=r"on the host.*--memory-limit") as short_of_host:
        checked_within(Room(3 * memory.tensor_bytes(case), 0), case, normalized, "cuda:0")
    short_of_gpu = str(memory.too_large(case, Room(memory.tensor_bytes(case) // 2, HOST_BYTES)))
    assert "its own tensors" in short_of_gpu and "--memory-limit" not in short_of_gpu
    assert "--max-batch" not in short_of_gpu + str(short_of_host.value)
