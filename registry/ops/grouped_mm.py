"""One product for each group of rows, as the experts of a mixture compute.

`--sizes 7,0,12` gives each group's rows, and `--skew` is short for it. `--split k` gives the weights' gradients. A
layout is `row` or `column`.

By PyTorch's source, an H100 emulates any dtype but bfloat16, and groups that cut a contiguous axis at no multiple of
8. An MI300X always emulates, unless `ROCM_ALLOW_GROUP_GEMM_CK=1` is set and torch was built with CK. A CPU emulates
rows that are no multiple of 16 bytes.
"""

import os
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Literal

from registry.blas import BlasCall
from registry.dtypes import COMMON_FLOATS
from registry.errors import Unsupported
from registry.problems.built_in import (
    BuiltIn,
    Float,
    Layout,
    Size,
    even_split,
    laid_out,
    layout_of,
    normal,
    require,
)
from registry.problems.case import ProblemCase
from registry.problems.skew import Skew, skewed_split
from registry.target import Target
from registry.tensors import Tensor

_MOST_GROUPS = 1024
_CK_SWITCH = "ROCM_ALLOW_GROUP_GEMM_CK"
_CK_ARCHS = ("gfx90a", "gfx942", "gfx950")
_ALIGNED_ELEMENTS = 8  # NVIDIA's kernel reads each group from a multiple of 16 bytes.


def inputs(
    m: Size = 256,
    n: Size = 1024,
    k: Size = 1024,
    groups: Size = 8,
    dtype: Float = "bfloat16",
    sizes: tuple[int, ...] = (),
    split: Literal["m", "k"] = "m",
    a_layout: Layout = "row",
    b_layout: Layout = "row",
    skew: Skew = 0.0,
) -> tuple[Any, ...]:
    """Returns a, b, the offsets at which the groups end, and the groups' sizes.

    `skew` is always 0 here, because it has been turned into `sizes`.
    """
    import torch

    sizes = sizes or even_split(m if split == "m" else k, groups)
    b_shape = (groups, n, k) if split == "m" else (n, k)
    b = normal(*b_shape, dtype=dtype, deviation=k**-0.5)
    ends = torch.tensor(list(accumulate(sizes)), dtype=torch.int32)
    return laid_out(normal(m, k, dtype=dtype), a_layout), laid_out(b, b_layout), ends, sizes


def one_by_one(a: Tensor, b: Tensor, ends: Tensor, sizes: Sequence[int]) -> Tensor:
    """Computes the groups' products in a loop."""
    import torch

    if b.dim() == 2:
        return torch.stack([x @ y.T for x, y in zip(a.split(sizes, 1), b.split(sizes, 1), strict=True)])
    return torch.cat([rows @ weight.T for rows, weight in zip(a.split(sizes), b, strict=True)])


def grouped_mm(a: Tensor, b: Tensor, ends: Tensor, sizes: Sequence[int]) -> Tensor:
    """Each group of a's rows @ its own b[n, k].T; or, split along k, the weights' gradients"""
    return one_by_one(a.float(), b.float(), ends, sizes).to(a.dtype)


def require_grouped_kernel(dtype: str, target: Target) -> None:
    """Raises `Unsupported` where a GPU's `_grouped_mm` copies the offsets to the host and loops."""
    if target.kind == "cuda" and not (dtype == "bfloat16" and re.match(r"sm_(9|10)\d", target.arch)):
        raise Unsupported("PyTorch loops over the groups, except in bfloat16 on compute capability 9 and 10")
    if target.kind == "rocm" and not (
        os.environ.get(_CK_SWITCH) == "1" and target.arch.startswith(_CK_ARCHS)
    ):
        raise Unsupported(
            f"PyTorch loops over the groups, except with {_CK_SWITCH}=1 on {', '.join(_CK_ARCHS)}"
        )


def _require_aligned_groups(case: ProblemCase) -> None:
    """Declines groups on which NVIDIA's kernel would fail a device assertion, after which the process is lost."""
    splits_k = case.split == "k"
    sizes = case.sizes or even_split(case.k if splits_k else case.m, case.groups)
    splits_contiguous_axis = (
        "row" in (case.a_layout, case.b_layout) if splits_k else case.a_layout == "column"
    )
    if splits_contiguous_axis and any(size % _ALIGNED_ELEMENTS for size in sizes[:-1]):
        raise Unsupported(
            f"in this layout, PyTorch's kernel needs groups in multiples of {_ALIGNED_ELEMENTS}"
        )
    if splits_contiguous_axis and splits_k and 0 in sizes:
        raise Unsupported("in this layout, PyTorch's kernel takes no empty group")


def _device_kernel(case: ProblemCase, target: Target) -> Callable[..., Tensor]:
    import torch

    require_grouped_kernel(case.dtype, target)
    if target.kind == "cuda":
        _require_aligned_groups(case)
    return lambda a, b, ends, sizes: torch._grouped_mm(a, b.mT, ends)


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    if skew := values["skew"]:
        require(not values["sizes"], "give --skew or --sizes, not both")
        require(values["groups"] <= _MOST_GROUPS, f"the limit is {_MOST_GROUPS:,} groups")
        values = values | {
            "skew": 0.0,
            "sizes": skewed_split(values[values["split"]], values["groups"], skew),
        }
    if sizes := values["sizes"]:
        require(min(sizes) >= 0 and sum(sizes), "--sizes are 0 or more, and not all 0")
        is_even = sizes == even_split(sum(sizes), len(sizes))
        values = values | {
            values["split"]: sum(sizes),
            "groups": len(sizes),
            "sizes": () if is_even else sizes,
        }
    require(values["groups"] <= _MOST_GROUPS, f"the limit is {_MOST_GROUPS:,} groups")
    return values


def _from_blas(call: BlasCall) -> Sequence[ProblemCase]:
    """Returns the case for a grouped BLAS call. BLAS is column-major, so its n is the number of rows in a group."""
    busy = [group for group in call.groups if 0 not in group.sizes]
    types = {call.dtype, call.b_dtype or call.dtype, call.out_dtype or call.dtype}
    if len({group.sizes[::2] for group in busy}) != 1 or len(types) > 1 or call.dtype not in COMMON_FLOATS:
        return []
    if call.bias_dtype or call.a_scale or call.b_scale or not all(group.is_plain for group in busy):
        return []
    n, _, k = busy[0].sizes
    return [
        PROBLEM.case(
            n=n,
            k=k,
            dtype=call.dtype,
            sizes=tuple(0 if 0 in group.sizes else group.sizes[1] for group in call.groups),
            a_layout="row" if call.transposes[1] == "N" else "column",
            b_layout="row" if call.transposes[0] == "T" else "column",
        )
    ]


def _from_call(values: Sequence[Any]) -> ProblemCase:
    a, b, ends = values[:3]
    require(
        len(a.shape) == 2 and hasattr(ends, "shape"), "is supported with a 2-dimensional first factor only"
    )
    return PROBLEM.case(
        m=a.shape[0],
        n=b.shape[-1],
        k=a.shape[1],
        groups=ends.elements,
        dtype=a.dtype,
        a_layout=layout_of(a.strides),
        b_layout=layout_of(b.strides[:-1]),
        split="m" if len(b.shape) == 3 else "k",
    )


PROBLEM = BuiltIn("grouped_mm", grouped_mm, inputs, canonical=_canonical, weights=("b",))
PROBLEM.built_by(_device_kernel, is_probed=True)
PROBLEM.emulated_by(one_by_one)

OP = PROBLEM.as_op(
    from_blas=_from_blas,
    from_calls={"aten::_grouped_mm": _from_call, "transformers::grouped_mm_fallback": _from_call},
    examples=(
        "grouped_mm --sizes 7,0,12 -n 16 -k 32",
        "grouped_mm -m 9 --groups 2 -n 5 -k 3 --dtype float32 --b_layout column",
        "grouped_mm -m 16 -n 24 -k 32 --groups 2 --split k --a_layout column --b_layout column",
    ),
)
