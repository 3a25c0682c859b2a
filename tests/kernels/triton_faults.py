"""Runs faulty and honest Triton kernels under the interpreter, and prints what farm says of each, as JSON."""

import contextlib
import json
import resource

import torch
import triton
import triton.language as tl

import farm
from farm.core.checks import Mismatch
from farm.kernels.triton.launch_limits import configs_that_cannot_launch
from farm.kernels.triton.overflow import check_offsets
from farm.kernels.triton.stray_accesses import watching_accesses
from registry import Target, TensorSpec


@triton.jit
def touch(x, y, start, HOW: tl.constexpr):
    pointers = (x + start + tl.arange(0, 4)[:, None]).reshape(4)
    if HOW == "load":
        tl.load(pointers)
    elif HOW == "masked":
        tl.load(pointers, mask=tl.arange(0, 4) < 2)
    elif HOW == "store":
        tl.store(pointers, 1)
    elif HOW == "add":
        tl.atomic_add(pointers, 1)
    elif HOW == "swap":
        tl.atomic_cas(x + start, 0, 1)
    elif HOW == "table":
        tl.load(tl.load(y).to(tl.pointer_type(tl.int32)))


@triton.jit
def copy_rows(x, out, stride, rows, HOW: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, 1024)
    if HOW == "narrow":
        offsets = row * stride + columns
    elif HOW == "late cast":
        offsets = (row * stride).to(tl.int64) + columns
    elif HOW == "divided":
        flat = row * stride + columns
        offsets = (flat // stride).to(tl.int64) * stride + flat % stride
    elif HOW == "hash":
        offsets = ((row * 1103515245 + 12345) & 1023).to(tl.int64) * stride + columns
    else:
        offsets = row.to(tl.int64) * stride + columns
    values = tl.load(x + offsets)
    if HOW == "random":
        values += tl.rand(7, row * stride + columns)
    if HOW == "loop":
        for other in range(rows):
            tl.store(out + tl.cast(other, tl.int64) * stride + columns, values)
    tl.store(out + offsets, values)


@triton.jit
def product(a, b):
    return tl.dot(a, b)


@triton.autotune(
    [triton.Config({"K": 16}), triton.Config({"K": 24}), triton.Config({"K": 16}, num_warps=64)], key=[]
)
@triton.heuristics({"M": lambda arguments: 16})
@triton.jit
def square(x, K: tl.constexpr, M: tl.constexpr):
    pointers = x + tl.arange(0, M)[:, None] * K + tl.arange(0, K)[None, :]
    tile = tl.load(pointers)
    tl.store(pointers, product(tile, tile) + tile.sum())


@triton.jit
def deep_product(x, steps):
    pointers = x + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        total += tl.dot(tl.load(pointers + step * 4096), tl.load(pointers + step * 8192))
    tl.store(pointers, total)


@triton.jit
def add_one(x, out, size, MASKS_LOAD: tl.constexpr, MASKS_STORE: tl.constexpr):
    at = tl.arange(0, 8)
    values = tl.load(x + at, mask=at < (size if MASKS_LOAD else 8))
    tl.store(out + at, values + 1, mask=at < (size if MASKS_STORE else 8))


def check_in_process(*masks, ignoring=()):
    def kernel(x):
        out = torch.empty_like(x)
        with contextlib.suppress(*ignoring):
            add_one[(1,)](x, out, len(x), *masks)
        return out

    result = farm.check(kernel, lambda x: x + 1, (torch.randn(7),), device="cpu")
    return "" if result else f"{result}; {result.inputs and result.inputs[0].shape}"


@triton.jit
def add_one_by_descriptors(x, out, rows):
    source = tl.make_tensor_descriptor(x, [rows, 4], [4, 1], [8, 8])
    target = tl.make_tensor_descriptor(out, [rows, 4], [4, 1], [8, 8])
    target.store([0, 0], source.load([0, 0]) + 1)


def check_descriptors():
    def kernel(x):
        add_one_by_descriptors[(1,)](x, out := torch.empty_like(x), len(x))
        return out

    result = farm.check(kernel, lambda x: x + 1, (torch.randn(5, 4),), device="cpu")
    return "" if result else str(result)


def message_of(function, *args):
    try:
        function(*args)
    except Mismatch as error:
        return str(error)
    return ""


def watch(x, start, how, y=None):
    with watching_accesses():
        touch[(1,)](x, y, start, how)


def copy(how, rows=2**21 + 1, allocate=torch.empty_like):
    def call(x):
        copy_rows[(len(x),)](x.contiguous(), allocate(x), x.stride(0), len(x), how)

    check_offsets(call, [TensorSpec("x", (rows, 1024), "float32")], "cpu")


@torch.library.custom_op("triton_faults::copy", mutates_args=())
def copy_op(x: torch.Tensor) -> torch.Tensor:
    copy_rows[(len(x),)](x, out := torch.zeros_like(x), x.stride(0), len(x), "narrow")
    return out


def launch_all(x):
    square[(1,)](x)
    deep_product[(1,)](x, 8, num_stages=9)
    deep_product[(1, 70000)](x, 8)


def main():
    storage = torch.zeros(32, dtype=torch.int32)
    x = storage[8:16]
    said = {how: message_of(watch, x, 8, how) for how in ("load", "store", "add", "swap")}
    said |= {
        "farm.check load": check_in_process(False, True),
        "farm.check store": check_in_process(True, False),
        "farm.check caught": check_in_process(False, True, ignoring=[Exception]),
        "farm.check masked": check_in_process(True, True),
        "descriptors": check_descriptors(),
        "written": int(storage.sum()),
        "before": message_of(watch, x, -1, "load"),
        "gaps": message_of(watch, storage.view(8, 4)[:, :3], 0, "load"),
        "inside": message_of(watch, x, 4, "load"),
        "masked": message_of(watch, x, 6, "masked"),
        "transposed": message_of(watch, x.view(2, 4).T, 3, "load"),
        "interleaved": message_of(watch, x[::2], 0, "load", x[1::2]),
        "table": message_of(watch, x, 0, "table", torch.tensor([storage.data_ptr()])),
    }
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for how in ("narrow", "late cast", "divided", "wide", "hash", "random", "loop"):
        said[how] = message_of(copy, how)
    said |= {
        "largest that fits": message_of(copy, "narrow", 2**21),
        "zeroed": message_of(copy, "narrow", 2**21 + 1, lambda x: torch.zeros_like(x).add_(x) * 2),
        "reads values": message_of(copy, "narrow", 2**21 + 1, lambda x: x.nonzero()),
        "custom op": message_of(check_offsets, copy_op, [TensorSpec("x", (2**21 + 1, 1024), "float32")]),
        "grown KiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory,
        "configs": configs_that_cannot_launch(
            launch_all, [TensorSpec("x", (1024, 64), "float16")], Target("cuda", "sm_86")
        ),
    }
    print(json.dumps(said))


if __name__ == "__main__":
    main()
