"""A GPU gemm that writes far outside its memory when K is 101, and is right otherwise."""

import triton
import triton.language as tl

from registry import implementation


@triton.jit
def write_at(pointer, offset):
    tl.store(pointer + offset, 1.0)


@implementation("gemm", name="stray")
def build(signature, target):
    def gemm(a, b):
        if signature.k == 101:
            write_at[(1,)](a, 1 << 42)
        return a @ b

    return gemm
