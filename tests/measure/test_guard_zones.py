"""Guard zones and poison show a kernel that touches memory beside its tensors, and accuse no other."""

import ctypes
import itertools

import pytest
import torch

from farm.core.settings import Settings
from farm.kernels.devices.cpu.device import Cpu
from farm.kernels.guard_zones import GuardedMemory, Poison
from farm.measure.allocations import GuardedAllocations
from farm.measure.case_inputs import CaseInputs
from farm.measure.workspace import Workspace
from farm.store.cache.folder import Cache
from registry import implementation, problem
from registry.dtypes import DTYPES
from registry.implementations import temporary_registrations
from tests.checks import only_case
from tests.contestants import rows_in_turns

SETTINGS = Settings(threads=torch.get_num_threads(), min_time=0, max_time=0, values="plain")


def vector():
    return torch.randn(100)


def slice_of_rows():
    return torch.randn(8, 30)[:, 3:13]


def tripled(x):
    return 3 * x


def tripled_in_place(x):
    x.mul_(3)


def pointer(tensor, start, count):
    """Returns float32 memory at a distance from the tensor's first element, as a kernel's pointer reaches it."""
    memory = (ctypes.c_float * count).from_address(tensor.data_ptr() + 4 * start)
    return torch.frombuffer(memory, dtype=torch.float32)


@pytest.fixture
def rows_of(tmp_path):
    """Returns a function that measures one or two kernels of a problem in turns, and gives their rows."""
    workspace = Workspace(device=Cpu(SETTINGS, 8 << 30), settings=SETTINGS, cache=Cache(tmp_path))

    def measure(*kernels, reference=tripled, inputs=vector, flags=""):
        problem(inputs=inputs, name="guarded")(lambda x: reference(x))
        case = CaseInputs(only_case(f"guarded {flags}"), workspace, seed=0)
        for index, kernel in enumerate(kernels):
            adapted = case.signature.analysis.convention.adapted(kernel)
            implementation("guarded", name=f"kernel{index}", level=0)(lambda *_, kernel=adapted: kernel)
        rows = rows_in_turns(case, workspace, [f"kernel{index}" for index in range(len(kernels))])
        return [(row["status"], row["message"] or "") for row in rows]

    with temporary_registrations():
        yield measure
    workspace.device.pin_settings()
    torch.set_grad_enabled(True)


@pytest.mark.parametrize(
    "allocate",
    [torch.empty_like, torch.clone, lambda x: torch.zeros(100), lambda x: x.new_empty(100)],
    ids=["empty_like", "clone", "zeros", "new_empty"],
)
def test_a_long_overrun_of_an_output_says_how_far_it_went(rows_of, allocate):
    def kernel(x):
        out = allocate(x).copy_(3 * x)
        pointer(out, 100, 3996).zero_()
        return out

    assert rows_of(kernel) == [("mismatch", "wrote 3,996 elements outside output, 1 to 3,996 past the end")]


def test_a_write_before_a_scratch_tensor_that_was_freed_is_seen(rows_of):
    def kernel(x):
        pointer(torch.empty(5, 2), -2, 1).zero_()
        for _ in range(3):
            torch.empty(1 << 22)
        return 3 * x

    message = "wrote 1 element outside a float32[5, 2] that it allocated with empty, 2 before the start"
    assert rows_of(kernel) == [("mismatch", message)]


def test_a_copy_from_one_zone_into_another_is_seen(rows_of):
    def kernel(x):
        out = torch.empty_like(x)
        pointer(out, 0, 104).copy_(pointer(x, 0, 104))
        return out.mul_(3)

    assert rows_of(kernel) == [("mismatch", "wrote 4 elements outside output, 1 to 4 past the end")]


def test_an_overrun_in_a_backward_pass_inside_a_custom_op_is_seen(rows_of):
    def overrun(x):
        out = torch.empty_like(x).copy_(3 * x)
        pointer(out, 100, 1).zero_()
        return out

    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 3 * x)
        backward = staticmethod(lambda _, gradient: torch.ops.guard_zones.overrun(gradient))

    library = torch.library.Library("guard_zones", "FRAGMENT")
    library.define("overrun(Tensor x) -> Tensor")
    library.impl("overrun", overrun, "CPU")
    message = "wrote 1 element outside grad_x, 1 past the end"
    assert rows_of(Tripled.apply, flags="--backward") == [("mismatch", message)]


@pytest.mark.parametrize("reference", [tripled, tripled_in_place])
@pytest.mark.parametrize(
    ("start", "message"),
    [
        (-1, "wrote 1 element outside input x, 1 before the start"),
        (5219, "wrote 1 element outside input x, 5,000 past the end"),
        (
            10,
            "wrote 1 element into the gaps of input x, which has shape [8, 10] and strides (30, 1); the first lies 10 ",
        ),
    ],
)
def test_a_write_beside_an_input_fails_only_its_own_kernel(rows_of, reference, start, message):
    def kernel(x):
        pointer(x, start, 1).mul_(0.5)
        return reference(x)

    stray, honest = rows_of(kernel, reference, reference=reference, inputs=slice_of_rows)
    assert (stray[0], honest[0]) == ("mismatch", "ok") and stray[1].startswith(message)


def test_a_write_that_begins_after_the_first_call_is_seen(rows_of):
    calls = itertools.count()

    def kernel(x):
        if next(calls) > 3:
            pointer(x, 9000, 1).zero_()
        return 3 * x

    ((status, message),) = rows_of(kernel)
    assert status == "mismatch" and "outside input x, 8,901 past the end" in message


def test_an_addition_that_a_large_number_would_absorb_is_seen(rows_of):
    def kernel(x):
        pointer(x, 100, 1).add_(1e-9)
        return 3 * x

    assert rows_of(kernel) == [("mismatch", "wrote 1 element outside input x, 1 past the end")]


@pytest.mark.parametrize(
    "read", [lambda x: pointer(x, 10, 1), lambda x: pointer(x, 220, 1), lambda x: torch.empty(1)]
)
def test_a_stray_read_is_seen_even_if_it_is_multiplied_by_zero(rows_of, read):
    ((status, message),) = rows_of(lambda x: 3 * x + 0 * read(x), inputs=slice_of_rows)
    assert status == "mismatch" and "NaN" in message


def test_a_stray_read_that_would_ignore_a_nan_is_seen(rows_of):
    ((status, message),) = rows_of(lambda x: torch.fmax(3 * x, pointer(x, 100, 1)))
    assert status == "mismatch" and "wrong elements: 100 of 100" in message


def test_a_view_keeps_its_offset_and_alignment(rows_of):
    seen = set()

    def kernel(x):
        seen.add((x.storage_offset(), x.data_ptr() % 64, x.untyped_storage().nbytes()))
        return 3 * x

    assert rows_of(kernel, inputs=slice_of_rows)[0][0] == "ok"
    assert seen == {(3, 12, 4 * 223)}


def grows_by_resizing(x):
    return torch.mul(x, 3, out=torch.empty(1).resize_(100))


def grows_its_storage(x):
    out = torch.empty(1)
    out.untyped_storage().resize_(400)
    return out.as_strided((100,), (1,), 0).copy_(3 * x)


def mixes_dtypes(x):
    wide = torch.complex(x, x).clone().to(torch.complex128)
    return (wide.real * torch.full((100,), 3, dtype=torch.int8) * torch.ones(1, dtype=torch.bool)).float()


@pytest.mark.parametrize("kernel", [grows_by_resizing, grows_its_storage, mixes_dtypes])
def test_an_honest_kernel_may_treat_its_own_tensors_as_it_likes(rows_of, kernel):
    assert rows_of(kernel)[0][0] == "ok"


def test_a_workspace_from_an_earlier_call_can_grow():
    workspace = GuardedAllocations(Poison.FINITE).run(lambda: torch.ones(2))
    GuardedAllocations(Poison.FINITE).run(lambda: workspace.resize_(1000))
    assert workspace[:2].tolist() == [1, 1] and len(workspace) == 1000


@pytest.mark.parametrize("poison", Poison)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_zero_past_the_end_is_seen_in_every_dtype(dtype, poison):
    memory = GuardedMemory(3, getattr(torch, dtype), torch.device("cpu"), variant=15)
    memory.poison_zones(poison)
    tensor = memory.new_tensor()
    ctypes.memset(tensor.data_ptr(), 0, tensor.nbytes)
    assert memory.describe_stray_write("x") is None
    ctypes.memset(tensor.data_ptr(), 0, tensor.nbytes + 2 * tensor.itemsize)
    assert memory.describe_stray_write("x") == "wrote 2 elements outside x, 1 to 2 past the end"
