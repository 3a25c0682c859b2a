"""A Triton kernel with its own `@triton.autotune`. farm searches its configs as they stand.

    echo "scaled_tanh --rows {64,4096}" | farm tune - --plugin examples/triton_autotuned.py

Without a GPU, TRITON_INTERPRET=1 checks every config, and ranks none.
"""

import torch
import triton
import triton.language as tl

from registry import problem


@triton.autotune(
    [triton.Config({"BLOCK": block}, num_warps=warps) for block in (256, 1024) for warps in (4, 8)],
    key=["elements"],
)
@triton.jit
def scaled_tanh_kernel(x, weight, y, elements, hidden, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < elements
    tanh = 2 * tl.sigmoid(2 * tl.load(x + at, inside).to(tl.float32)) - 1
    tl.store(y + at, tanh * tl.load(weight + at % hidden, inside), inside)


def inputs(rows=64, hidden=200, dtype=torch.float16):
    return torch.randn(rows, hidden, dtype=dtype), torch.randn(hidden, dtype=dtype)


@problem(inputs=inputs)
def scaled_tanh(x, weight):
    return x.tanh() * weight


@scaled_tanh.implementation
def fused(x, weight):
    x, weight = x.contiguous(), weight.contiguous()
    y, elements = torch.empty_like(x), x.numel()
    scaled_tanh_kernel[lambda config: (triton.cdiv(elements, config["BLOCK"]),)](
        x, weight, y, elements, len(weight)
    )
    return y
