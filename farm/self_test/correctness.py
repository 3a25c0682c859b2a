"""These checks show that right kernels pass, that wrong ones are refused, and that a crash costs one row.

Each returns a few words on what it saw, or raises `CheckFailed`.
"""

import re
from dataclasses import replace

from farm.core import status
from farm.core.jobs import CaseJob
from farm.self_test.steps import (
    CheckFailed,
    Steps,
    describe_row,
    expect_status,
    make_job,
    run_expecting,
    square_product,
)
from registry.implementations import EMULATED

_VERB_SUFFIXES = {"float32": "", "float16": "fp16", "bfloat16": "bfp16"}
_PLANTED_PREFIX = "self_test_"
_SMALL_PRODUCT = square_product(64)
_PROJECTED_PRODUCT = square_product(384)  # This is large enough to be screened by projection.
# One attempt checks over 10 calls that are each wrong with a chance of 1 in 4, so all miss once in 10^10 runs.
_INTERMITTENT_ATTEMPTS = 8
_DEVICE_ERROR = re.compile(r"(CUDA|HIP) error")


def commands_by_dtype(target: str) -> dict[str, list[str]]:
    """Lists the cases on which PyTorch's own kernels must pass."""
    float8 = "e4m3fnuz" if "gfx94" in target else "e4m3fn"
    commands = {
        dtype: [
            f"gemm{suffix} -m 96 -n 128 -k 256",
            f"conv{suffix} -n 2 -c 16 -H 16 -W 16 -k 16 -y 3 -x 3 -F 1",
            f"softmax{suffix} -n 32 -c 512 -H 1 -W 1 -F 1",
        ]
        for dtype, suffix in _VERB_SUFFIXES.items()
    }
    return commands | {
        "float64": ["rocblas-bench -f gemm -r f64_r -m 128 -n 128 -k 128"],
        "int8": ["hipblaslt-bench -r i8_r --c_type i32_r --d_type i32_r --transA T -m 64 -n 64 -k 128"],
        "float8": [f"scaled_mm -m 64 -n 64 -k 128 --dtype {float8}"],
    }


def check_right_kernels(commands: list[str]) -> Steps[str]:
    """PyTorch's kernels for these commands must be `ok`. A planted kernel must not pass in their place."""
    ops = []
    for command in commands:
        row, _ = yield make_job(command)
        if (row["implementation"] or "").startswith(_PLANTED_PREFIX):
            raise CheckFailed(f"{row['op']} in {row['dtype']} is unsupported by PyTorch's own kernel")
        expect_status(status.OK, row)
        ops.append(row["op"] + (" (emulated)" if row["implementation"] == EMULATED else ""))
    return ", ".join(ops)


def check_refusal(fault: str, command: str = _SMALL_PRODUCT) -> Steps[str]:
    """The product must pass without the fault, or its refusal with the fault would prove nothing."""
    yield from run_expecting(status.OK, _make_faulty_job("none", command))
    yield from run_expecting(status.MISMATCH, _make_faulty_job(fault, command))
    return status.MISMATCH


def check_one_wrong_element() -> Steps[str]:
    """One wrong element must be found by the full reference, and must not slip through a projection."""
    yield from check_refusal("one_element")
    return (yield from check_refusal("one_element", _PROJECTED_PRODUCT))


def check_inexact_kernels() -> Steps[str]:
    """An error of two to three times the limit must be refused in each dtype."""
    for suffix in _VERB_SUFFIXES.values():
        yield from check_refusal("inexact", square_product(64, f"gemm{suffix}"))
    return f"{status.MISMATCH} in {', '.join(_VERB_SUFFIXES)}"


def check_intermittent_kernel() -> Steps[str]:
    """A kernel that is right at first, and then wrong on a quarter of its calls, must be refused."""
    yield from run_expecting(status.OK, _make_faulty_job("none"))
    for _ in range(_INTERMITTENT_ATTEMPTS):
        row, _ = yield _make_faulty_job("intermittent")
        if row["status"] == status.MISMATCH:
            return status.MISMATCH
        if row["status"] != status.OK:
            break
    raise CheckFailed(f"it gave {describe_row(row)}, where {status.MISMATCH} is right")


def check_crash() -> Steps[str]:
    """A segmentation fault must give a `crash` row, and the next case must pass."""
    yield from run_expecting(status.CRASH, _make_fatal_job("crash"))
    yield from run_expecting(status.OK, _make_faulty_job("none"))
    return f"{status.CRASH}, then {status.OK}"


def check_device_fault() -> Steps[str]:
    """A fault inside a GPU's kernel must fail its own row, and the next case must pass.

    CUDA reports such a fault as an error of a later call, while ROCm usually aborts the process.
    """
    row, _ = yield _make_fatal_job("device_fault")
    is_device_error = row["status"] == status.ERROR and _DEVICE_ERROR.search(row["message"] or "")
    if row["status"] != status.CRASH and not is_device_error:
        raise CheckFailed(f"it gave {describe_row(row)}, where the GPU's own error or a crash is right")
    yield from run_expecting(status.OK, _make_faulty_job("none"))
    return f"{row['status']}, then {status.OK}"


def _make_faulty_job(fault: str, command: str = _SMALL_PRODUCT) -> CaseJob:
    return make_job(command, "self_test_faulty", fault=fault)


def _make_fatal_job(fault: str) -> CaseJob:
    """The job gets a fresh process, since farm repeats a crash in a used one and every restart takes seconds."""
    return replace(_make_faulty_job(fault), generation=1)
