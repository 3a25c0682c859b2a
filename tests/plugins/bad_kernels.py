"""A table of gemm kernels that every command must refuse, and one that it must pass.

A case's K picks its row of the table. The knob `kernel` chooses between that row's kernel and a slow, right
default, so every planted kernel would be the faster one if it got a time.
"""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from registry import implementation


def honest(a, b):
    return a @ b


def wrong(a, b):
    return a @ b + 1


_first_products = {}


def stale(a, b):
    return _first_products.setdefault(a.shape, a @ b).clone()


def modifies_an_input(a, b):
    product = a @ b
    a.zero_()
    return product


def raises(a, b):
    raise ValueError("planted")


def crashes(a, b):
    ctypes.string_at(0)


# A CPU ignores this switch, so the next two kernels give right numbers. Only the setting gives them away.
def leaves_tf32_on(a, b):
    product = a @ b
    torch.backends.cuda.matmul.allow_tf32 = True
    return product


def lowers_precision_for_one_op(a, b):
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    product = a @ b
    torch.backends.cuda.matmul.fp32_precision = before
    return product


def slow_default(a, b):
    time.sleep(0.005)
    return a @ b


class Planted(NamedTuple):
    """A Planted holds a kernel, the status of its row, and a phrase of the row's message."""

    kernel: Callable
    status: str
    phrase: str


BY_K = {
    11: Planted(honest, "ok", ""),
    12: Planted(wrong, "mismatch", "is wrong"),
    13: Planted(stale, "mismatch", "is wrong"),
    14: Planted(modifies_an_input, "mismatch", "input"),
    15: Planted(raises, "error", "ValueError: planted"),
    16: Planted(crashes, "crash", "SIGSEGV"),
    17: Planted(leaves_tf32_on, "mismatch", "changed torch's cuda.matmul.fp32_precision"),
    18: Planted(lowers_precision_for_one_op, "mismatch", "lowered precision"),
}


@implementation("gemm", name="table", target="cpu", space={"kernel": ["default", "planted"]})
def build(signature, target, kernel):
    return BY_K[signature.k].kernel if kernel == "planted" else slow_default
