"""Unmodified `@triton.autotune` kernels as candidates. docs/triton.md describes it. Only `knobs` needs no Triton."""
