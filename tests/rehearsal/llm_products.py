"""Scaled and grouped products, by the rules that PyTorch has for an H100 and for an MI300X.

The rules are those of `ScaledBlas.cpp`, `GroupedBlas.cpp` and `GroupMMCommon.cuh`.
"""

import collections
import os

import torch

from tests import rehearsal
from tests.rehearsal.tensors import KERNELS

paths_used = collections.Counter()
"""This counts the calls of `fast_accum`, `grouped_kernel` and `host_loop`, and each `device_assertion`."""

TENSOR, ROW, GROUP, BLOCK = 0, 1, 4, 5  # These are values of `torch.nn.functional.ScalingType`.
_PAIRS = ((TENSOR, TENSOR), (ROW, ROW), (BLOCK, GROUP), (GROUP, BLOCK), (GROUP, GROUP))
_FORMATS = {
    "cuda": (torch.float8_e4m3fn, torch.float8_e5m2),
    "rocm": (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
}


def _check(condition, message):
    if not condition:
        raise RuntimeError(message)


def _blocks(size):
    return -(-size // 128)


def _padded_blocks(size):
    return -(-_blocks(size) // 4) * 4


def _has_form(scale, shape, strides):
    pairs = zip(shape, strides, scale.stride(), strict=False)
    return scale.shape == shape and all(size == 1 or wanted == actual for size, wanted, actual in pairs)


def _is_scaling(recipe, matrix, scale):
    rows, k = matrix.shape
    forms = {
        ROW: ((rows, 1), (1, 1)),
        GROUP: ((rows, _blocks(k)), (1, rows)),
        BLOCK: ((_blocks(rows), _blocks(k)), (_blocks(k), 1)),
    }
    fits = scale.numel() == 1 if recipe == TENSOR else _has_form(scale, *forms[recipe])
    return fits and scale.dtype == torch.float32


def _dequantize(matrix, scale, recipe):
    """The library gets a bare pointer, and takes each row of block scales to be padded to a multiple of 4."""
    rows, k = matrix.shape
    if recipe == BLOCK:
        memory = torch.zeros(_blocks(rows) * _padded_blocks(k))
        memory[: scale.numel()] = scale.as_strided((scale.numel(),), (1,))
        scale = memory.view(_blocks(rows), -1).repeat_interleave(128, 0)[:rows]
    if recipe in (GROUP, BLOCK):
        scale = scale.repeat_interleave(128, 1)[:, :k]
    return matrix.float() * scale


def _accumulate_fast(a, b):
    """The sum keeps 14 bits, and is cut towards zero after every 32 products."""
    paths_used["fast_accum"] += 1
    total = torch.zeros(len(a), len(b))
    for left, right in zip(a.split(32, 1), b.split(32, 1), strict=True):
        total = ((total + left @ right.T).view(torch.int32) & -(1 << 10)).view(torch.float32)
    return total


def _scaled_gemm(a, b, scales, recipes, bias, out_dtype, fast_accum):
    vendor = rehearsal.vendor()
    _check(b.shape[0] % 16 == b.shape[1] % 16 == 0, "mat2 shape must be divisible by 16")
    _check(a.stride(1) == b.stride(0) == 1, "Only row-major times column-major matrices are supported")
    _check(bias is None or out_dtype != torch.float32, "Bias is not supported when out_dtype is Float32")
    _check({a.dtype, b.dtype} <= {*_FORMATS[vendor]}, "The BLAS library has no kernel for this format")
    if GROUP in recipes:
        _check(vendor == "cuda", "1x128 and 128x128 scaling not available with ROCm")
        _check(not fast_accum, "scaled_gemm doesn't support fast accum with 1x128 blockwise scaling")
    if ROW in recipes and vendor == "rocm":
        _check(out_dtype == torch.bfloat16, "hipblaslt rowwise _scaled_mm only supports BFloat16 output")
    left, right = map(_dequantize, (a, b.T), scales, recipes)
    product = _accumulate_fast(left, right) if fast_accum and vendor == "cuda" else left @ right.T
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _scaled_mm(a, b, a_scale, b_scale, bias=None, scale_result=None, out_dtype=None, use_fast_accum=False):
    scales = a_scale, b_scale.t()
    recipes = next((pair for pair in _PAIRS if all(map(_is_scaling, pair, (a, b.T), scales))), None)
    _check(recipes, "Invalid scaling configuration.")
    return _scaled_gemm(a, b, scales, recipes, bias, out_dtype, use_fast_accum)


def _scaled_mm_v2(a, b, a_scales, a_recipes, _a, b_scales, b_recipes, _b, bias, dtype, dims=(), fast=False):
    """Only the recipes for groups and blocks are rehearsed."""
    scales, recipes = (*a_scales, *b_scales), (*a_recipes, *b_recipes)
    _check(recipes in _PAIRS[2:], "Invalid scaling configuration.")
    for matrix, scale, recipe in zip((a, b.T), scales, recipes, strict=True):
        rows, k = matrix.shape
        shape = (_padded_blocks(k), _blocks(rows)) if recipe == BLOCK else (rows, _blocks(k))
        _check(_has_form(scale, shape, (1, shape[0])), f"A scale must be column-major, of shape {shape}")
    return _scaled_gemm(a, b, scales, recipes, bias, dtype, fast)


def _assert_on_device(a, b, offsets):
    sizes = offsets.diff(prepend=offsets.new_zeros(1))
    a_row_major, b_row_major, splits_k = a.stride(-1) == 1, b.stride(-1) == 1, b.dim() == 2
    must_align = a_row_major or not b_row_major if splits_k else not a_row_major
    if must_align and ((sizes[:-1] % 8).any() or (splits_k and not sizes.all())):
        paths_used["device_assertion"] += 1
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")


def _grouped_mm(a, b, offs=None, bias=None, out_dtype=None):
    result = torch._grouped_mm(a, b, offs, bias, out_dtype)  # The CPU's kernel makes the same checks.
    if rehearsal.vendor() == "rocm":
        has_kernel = os.environ.get("ROCM_ALLOW_GROUP_GEMM_CK") == "1"
    elif has_kernel := a.dtype == torch.bfloat16:
        _assert_on_device(a, b, offs)
    paths_used["grouped_kernel" if has_kernel else "host_loop"] += 1
    return result


def _pack_int4(weight, inner_tiles):
    """The real order is the kernel's secret. This one is reversed, so that unpacked weights are misread."""
    tiles = len(weight) // 8, weight.shape[1] // (8 * inner_tiles), 32, inner_tiles // 2
    return weight.flatten().flip(0).view(torch.int32).view(tiles)


def _int4_mm(x, packed, group, scales):
    _check(x.dtype == torch.bfloat16 and group in (32, 64, 128, 256), "No int4 kernel takes this case")
    weight = packed.flatten().view(torch.uint8).flip(0).view(scales.shape[1], -1)
    levels = torch.stack([weight >> 4, weight & 15], -1).view(len(weight), -1, group).float()
    scale, zero = scales.float().permute(2, 1, 0)[..., None]
    return (x.float() @ ((levels - 8) * scale + zero).flatten(1).T).to(x.dtype)


def install():
    """This puts the GPU's rules in place of the CPU's kernels."""
    KERNELS.update(
        _scaled_mm=_scaled_mm,
        _scaled_mm_v2=_scaled_mm_v2,
        _grouped_mm=_grouped_mm,
        _convert_weight_to_int4pack=_pack_int4,
        _weight_int4pack_mm=_int4_mm,
    )
