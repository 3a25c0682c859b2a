"""An autotuned kernel, one of whose configs is wrong and one of which crashes."""

import os

import torch
import triton
import triton.language as tl

from registry import problem

BLOCKS = (64, 32, 16, 128)


@triton.autotune([triton.Config({"BLOCK": each}) for each in BLOCKS], key=["size"])
@triton.jit
def doubling(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) * (3 if BLOCK == 32 else 2), at < size)


@problem(inputs=lambda size=100: torch.randn(size))
def doubled(x):
    return 2 * x


@doubled.implementation(space={"triton.BLOCK": [256]})
def mine(x):
    assert x.is_cuda or os.environ.get("TRITON_INTERPRET")

    def grid(config):
        return os.abort() if config["BLOCK"] == 16 else (triton.cdiv(len(x), config["BLOCK"]),)

    doubling[grid](x, y := torch.empty_like(x), len(x))
    return y


@triton.autotune(
    [triton.Config({"TILE": 16}), triton.Config({"TILE": 16}, num_stages=2), triton.Config({"TILE": 128})],
    key=[],
)
@triton.jit
def squaring(x, y, TILE: tl.constexpr):
    at = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    tile = tl.load(x + at)
    tl.store(y + at, tl.dot(tile, tl.trans(tile)).to(tl.float16))


@problem(inputs=lambda: torch.randn(128, 128, dtype=torch.float16))
def squared(x):
    return x @ x.T


@squared.implementation
def tiled(x):
    squaring[(1,)](x, y := torch.empty_like(x))
    return y
