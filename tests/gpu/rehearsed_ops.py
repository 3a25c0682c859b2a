"""An LLM's ops must reach the GPU's kernel where it has one, and be `emulated` where it has none.

These checks need the rehearsal device, so `test_rehearsed_ops.py` runs them in a process of their own.
"""

import pytest
import torch

import farm
from farm.core.checks import Mismatch
from farm.inputs.reader import read_workload
from farm.kernels.devices.gpu.device import current_gpu
from farm.kernels.input_values import Inputs
from registry.implementations import select
from registry.ops.aten.calls import describe, map_call
from tests import rehearsal
from tests.checks import checked_call, only_case
from tests.command_line import ROOT
from tests.rehearsal import blas
from tests.rehearsal.attention import backends_used
from tests.rehearsal.llm_products import paths_used
from tests.rehearsal.tensors import KERNELS

TARGET, IS_AMD = current_gpu()[0], rehearsal.vendor() == "rocm"
ON_NVIDIA = "emulated" if IS_AMD else "torch"
FP8 = f"scaled_mm --dtype {'e4m3fnuz' if IS_AMD else 'e4m3fn'}"
MOE = "routed_moe --tokens 9 --hidden 32 --intermediate 16 --experts 2"
ATTENTION = "attention --batch 2 --heads 4 --kv_heads 2 --head_dim 16"
SMALL_SIZES = {
    "m": 16,
    "n": 16,
    "k": 256,
    "groups": 2,
    "hidden": 32,
    "intermediate": 16,
    "experts": 2,
    "top_k": 2,
    "tokens": 1,
    "batch": 1,
    "heads": 4,
    "kv_heads": 2,
    "head_dim": 16,
    "positions": 64,
    "q_len": 12,
    "kv_len": 12,
    "cache_len": 24,
    "window": 8,
}


@pytest.fixture(autouse=True)
def quick_products(monkeypatch):
    """Nothing is tuned here, so an untuned product need not sleep."""
    monkeypatch.setattr(blas, "UNTUNED_SECONDS", 0)


def run_checked(line):
    """This checks the preferred implementation of a case, and returns its name."""
    case = only_case(line)
    backends_used.clear()
    paths_used.clear()
    implementation, function = select(case, TARGET)
    checked_call(case, function, device="cuda:0")
    return implementation.name


def bind(line):
    """This returns a function without arguments that calls the preferred implementation."""
    case = only_case(line)
    function, inputs = select(case, TARGET)[1], Inputs(case, torch.device("cuda:0"), 0)
    return lambda: function(*inputs.tensors)


class Calling(torch.nn.Module):
    """This is a model that calls one function."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def captured_keys(function, *inputs):
    """This returns the keys of the cases that a capture of the function finds."""
    commands = farm.capture(Calling(function), *inputs, backward=False).commands
    return {only_case(command).key for command in commands}


BLOCK_SCALES = [
    "-m 16 -n 256 -k 256 --scale block",
    "-m 16 -n 272 -k 768 --scale block",
    "-m 16 -n 256 -k 512 --scale block",
    "-m 16 -n 128 -k 128 --scale block",
    "-m 256 -n 32 -k 256 --scale block --b_scale group",
    "-m 16 -n 32 -k 256 --scale group",
]


@pytest.mark.parametrize("flags", BLOCK_SCALES)
def test_scales_lie_as_cublas_reads_them(flags):
    assert run_checked(f"{FP8} {flags}") == ON_NVIDIA


@pytest.mark.parametrize("flags", ["-m 16 -n 32 -k 64 --fast_accum", *([] if IS_AMD else BLOCK_SCALES)])
def test_a_captured_scaled_product_is_the_case_that_made_it(flags):
    case = only_case(f"{FP8} {flags}")
    inputs = Inputs(case, torch.device("cuda:0"), 0).tensors
    assert case.key in captured_keys(select(case, TARGET)[1], *inputs)


def test_fast_accumulation_reaches_the_kernel_and_has_wider_limits():
    line = f"{FP8} -m 16 -n 32 -k 2048 --out_dtype float32"
    assert run_checked(f"{line} --fast_accum") == "torch"
    assert bool(paths_used["fast_accum"]) != IS_AMD
    fast = select(case := only_case(f"{line} --fast_accum"), TARGET)[1]
    with pytest.raises(Mismatch):
        checked_call(case, lambda *inputs: fast(*inputs) * 1.05, device="cuda:0")
    if not IS_AMD:
        with pytest.raises(Mismatch):
            checked_call(only_case(line), fast, device="cuda:0")


@pytest.mark.parametrize("line", ["grouped_mm -m 16 -n 16 -k 32 --groups 2", MOE])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("allows_ck", ["0", "1"])
def test_a_loop_on_the_host_is_emulated(line, dtype, allows_ck, monkeypatch):
    monkeypatch.setenv("ROCM_ALLOW_GROUP_GEMM_CK", allows_ck)
    has_kernel = allows_ck == "1" if IS_AMD else dtype == "bfloat16"
    assert run_checked(f"{line} --dtype {dtype}") == ("torch" if has_kernel else "emulated")
    assert set(paths_used) == ({"grouped_kernel"} if has_kernel else set())


@pytest.mark.parametrize(
    ("flags", "implementation"),
    [
        ("-m 16 -k 40 --groups 2 --split k", "emulated"),
        ("-m 16 --sizes 8,0,8 --split k", "emulated"),
        ("-k 32 --sizes 5,11 --a_layout column", "emulated"),
        ("-m 16 --sizes 8,16 --split k", ON_NVIDIA),
        ("-m 16 --sizes 5,0,11 --split k --a_layout column --b_layout column", ON_NVIDIA),
    ],
)
def test_groups_that_would_trip_an_assertion_never_reach_the_device(flags, implementation):
    assert run_checked(f"grouped_mm -n 16 {flags}") == implementation
    assert not paths_used["device_assertion"]


@pytest.mark.parametrize("op", ["_convert_weight_to_int4pack", "_weight_int4pack_mm"])
def test_running_out_of_memory_is_no_missing_kernel(op, monkeypatch):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setitem(KERNELS, op, run_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        select(only_case("weight_only_mm -n 32 -k 128 --bits 4"), TARGET)


def test_a_fault_on_the_device_surfaces_in_the_probe(monkeypatch):
    def report_fault():
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch.cuda, "synchronize", report_fault)
    with pytest.raises(torch.AcceleratorError):
        select(only_case(f"{FP8} -m 16 -n 32 -k 64"), TARGET)


@pytest.mark.parametrize(
    ("flags", "backend"),
    [
        ("--q_len 9 --causal", "flash"),
        ("--q_len 5 --kv_len 14 --cache_len 20 --causal", "flash"),
        ("--q_len 1 --kv_len 14 --window 4", "flash"),
        ("--q_len 9 --window 4", "efficient"),
        ("--q_len 5 --kv_len 14 --window 4", "efficient"),
        ("--q_len 9 --causal --dtype float32", "efficient"),
        ("--q_len 5 --kv_len 14 --causal --dtype float32", "efficient"),
        ("--q_len 1 --kv_len 14 --dtype float32", "efficient"),
    ],
)
def test_attention_with_grouped_heads_runs_a_fused_kernel(flags, backend):
    assert run_checked(f"{ATTENTION} {flags}") == "torch"
    assert set(backends_used) == {backend}


def test_attention_without_a_fused_kernel_is_emulated():
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert run_checked(f"{ATTENTION} --q_len 9 --window 4") == "emulated"
        assert torch.backends.cuda.math_sdp_enabled()


def test_paged_attention_avoids_the_math_path():
    run_checked("paged_attention --batch 3 --heads 4 --kv_heads 2 --kv_len 11 --head_dim 8")
    assert set(backends_used) == {"efficient"}


def test_only_the_first_call_builds_the_mask(monkeypatch):
    call = bind(f"{ATTENTION} --q_len 9 --window 4")
    first = call()
    monkeypatch.delattr(torch, "arange")
    assert torch.equal(call(), first)


@pytest.mark.parametrize("spelled_out", [{}, {"scale": 24**-0.5}, {"enable_gqa": True}])
def test_a_captured_flash_attention_is_the_call_that_the_program_makes(spelled_out):
    op, q = torch.ops.aten.scaled_dot_product_attention.default, torch.randn(1, 2, 8, 24).half().cuda()
    backends_used.clear()
    keys = captured_keys(lambda q: op(q, q, q, **spelled_out), q)
    assert set(backends_used) == {"flash"}
    assert keys == {map_call(*describe(op, (q, q, q), spelled_out)).cases[0].key}
    assert keys != captured_keys(lambda q: op(q, q, q, scale=0.2), q)


def small_twin(case):
    """This returns the command of a case with the same formats and options, and small sizes."""
    words = case.command().split()
    for at, word in enumerate(words):
        if word.startswith("-") and (limit := SMALL_SIZES.get(word.lstrip("-"))):
            words[at + 1] = str(min(int(words[at + 1]), limit))
    return " ".join(words)


def test_every_line_of_the_llm_workloads_passes():
    workload = read_workload(sorted(ROOT.glob("workloads/llm/*.txt")))
    assert not workload.rejected
    lines = {small_twin(only_case(case.command)) for case in workload.cases}
    emulated = {line for line in lines if run_checked(line) == "emulated"}
    if IS_AMD:
        lacking = ("paged_attention", "e4m3fn ", "--scale mx", "grouped_mm", "routed_moe")
    else:
        lacking = ("paged_attention", "e4m3fnuz", "--scale mx")
    assert emulated == {line for line in lines if any(word in line for word in lacking)}
    assert len(lines) > 20
