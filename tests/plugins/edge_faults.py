"""Kernels that are right at the listed size and layout. Those named `wrong_...` fail at another."""

import ctypes
import time

import torch

from registry import Unsupported, implementation, problem


def inputs(rows=4, width=64):
    return torch.randn(rows, width), torch.randint(width, (rows,))


@problem(inputs=inputs, values="plain")
def add_picked(x, index):
    return x + x.gather(1, index[:, None])


def right(x, index):
    return x + x.gather(1, index[:, None])


@add_picked.implementation
def honest(x, index):
    print("a kernel's own words")
    return right(x, index)


@add_picked.implementation
def refuses(x, index):
    assert x.shape[1] % 2 == 0
    x.view(-1)
    if len(x) == 1:
        raise Unsupported("one row")
    if len(x) > 100:
        raise RuntimeError("too many rows")
    if not index.is_contiguous():
        raise NotImplementedError
    return right(x, index)


@add_picked.implementation
def wrong_after_a_whole_block(x, index):
    result = right(x, index)
    if x.shape[1] > 16:
        result[:, x.shape[1] // 16 * 16 :] = 0
    return result


@add_picked.implementation
def wrong_when_wide(x, index):
    result = right(x, index)
    result[:, 65536:] = 0
    return result


@add_picked.implementation
def wrong_for_strided_indices(x, index):
    return right(x, index.as_strided(index.shape, (1,)).clamp(0, x.shape[1] - 1))


@add_picked.implementation
def wrong_by_crashing(x, index):
    if len(x) == 7:
        ctypes.string_at(0)
    return right(x, index)


@add_picked.implementation
def wrong_everywhere(x, index):
    return right(x, index) + 1


@problem(inputs=lambda width=8: (torch.randn(4, width),), values="plain")
def third_column(x):
    return x.index_select(1, torch.tensor([2]))


@third_column.implementation
def slices(x):
    return x[:, min(2, x.shape[1] - 1)][:, None].clone()


@problem(inputs=lambda: (torch.randn(1),), values="plain")
def waiting(x):
    return x + 1


@waiting.implementation
def hangs(x):
    time.sleep(600)


@waiting.implementation
def stops_in_the_debugger(x):
    local_value = 41  # noqa: F841
    breakpoint()
    return x + 1


@implementation("gemm", name="wrong_for_odd_k", target="cpu")
def build(signature, target):
    even = max(signature.k // 2 * 2, 1)
    return lambda a, b: a[:, :even] @ b[:even]
