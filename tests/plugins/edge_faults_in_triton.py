"""A Triton kernel that gives the right answer at the listed size, with and without each of two faults."""

import torch
import triton
import triton.language as tl

from registry import problem


@triton.jit
def _double(x, y, width, BLOCK: tl.constexpr, MASKS: tl.constexpr, WIDENS: tl.constexpr):
    row = tl.program_id(0)
    if WIDENS:
        row = row.to(tl.int64)
    columns = tl.arange(0, BLOCK)
    values = tl.load(x + row * width + columns, mask=columns < (width if MASKS else BLOCK))
    tl.store(y + row * width + columns, 2 * values, mask=columns < width)


@problem(inputs=lambda rows=2, width=32: (torch.randn(rows, width),), values="plain")
def double(x):
    return 2 * x


def launch(x, masks, widens):
    assert len(x) < 4 or len(x) > 1 << 20  # This keeps the interpreter's work small.
    assert x.shape[1] <= 32 and x.is_contiguous()
    y = torch.empty_like(x)
    _double[(len(x),)](x, y, x.shape[1], triton.next_power_of_2(x.shape[1]), masks, widens)
    return y


@double.implementation
def honest(x):
    return launch(x, True, True)


@double.implementation
def loads_past_the_end(x):
    return launch(x, False, True)


@double.implementation
def overflows(x):
    return launch(x, True, False)
