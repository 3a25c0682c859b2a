"""A Triton matrix product with a space of tiles, for gemm lines and for the aten::mm calls of a captured model.

    farm tune workloads/gemm.txt --plugin examples/triton_gemm.py

Without a GPU, TRITON_INTERPRET=1 runs it on the CPU, which tells whether it is right but not how fast.
"""

import os

import torch
import triton
import triton.language as tl

from registry import Unsupported, implementation

SPACE = {
    "rows": [64, 16, 32, 128, 256],
    "columns": [64, 16, 32, 128, 256],
    "depth": [32, 16, 64, 128],
    "warps": [4, 2, 8],
    "stages": [2, 3, 4],
}
MOST_ACCUMULATORS_PER_THREAD = 128  # more would spill out of the registers


@triton.jit
def product(
    a, b, y, m, n, a_row, a_term, b_term, b_column, y_row, y_column,
    K: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """One program computes one tile of y. The other plain arguments are strides."""
    tiles_across = tl.cdiv(n, COLUMNS)
    rows = (tl.program_id(0) // tiles_across * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(0) % tiles_across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        terms = start + tl.arange(0, DEPTH)
        across, down = terms[None, :], terms[:, None]
        left = tl.load(a + rows * a_row + across * a_term, (rows < m) & (across < K), 0.0)
        right = tl.load(b + down * b_term + columns * b_column, (down < K) & (columns < n), 0.0)
        # Triton's default is TF32, which farm's check would refuse for a float32 case.
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(y + rows * y_row + columns * y_column, total.to(y.dtype.element_ty), (rows < m) & (columns < n))


def narrow(case, target):
    """Takes plain products, and leaves out the tiles that overhang the matrices by half or more."""
    specs = (*case.inputs(), *case.outputs())
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    dtypes = ("float32", "float16") if interpreted else ("float32", "float16", "bfloat16")
    if (target.kind == "cpu" and not interpreted) or case.direction != "fwd" or len(specs) != 3:
        return None
    if case.op == "gemm" and (case.alpha != 1 or case.activation or case.extras):
        return None
    if case.dtype not in dtypes or any(
        len(spec.shape) != 2 or spec.dtype != case.dtype or spec.extent >= 2**31 for spec in specs
    ):
        return None
    (m, k), (_, n) = specs[0].shape, specs[1].shape
    sizes = {"rows": m, "columns": n, "depth": k}
    return {
        knob: [each for each in SPACE[knob] if each <= 64 or each < 2 * size] for knob, size in sizes.items()
    }


@implementation("gemm", name="triton", space=SPACE, narrow=narrow, drop_in=True)
@implementation("aten::mm", name="triton", space=SPACE, narrow=narrow, drop_in=True)
def build(case, target, rows, columns, depth, warps, stages):
    if rows * columns > MOST_ACCUMULATORS_PER_THREAD * 32 * warps:
        raise Unsupported("the tile is too large for so few warps")
    (output,) = case.outputs()
    m, n = output.shape
    launch = product[(triton.cdiv(m, rows) * triton.cdiv(n, columns),)]
    tiles = {"ROWS": rows, "COLUMNS": columns, "DEPTH": depth, "num_warps": warps, "num_stages": stages}

    def gemm(a, b):
        y = torch.empty_strided(output.shape, output.strides, dtype=a.dtype, device=a.device)
        try:
            launch(a, b, y, m, n, *a.stride(), *b.stride(), *y.stride(), K=a.shape[1], **tiles)
        except triton.OutOfResources as error:
            raise Unsupported(str(error)) from None
        return y

    return gemm
