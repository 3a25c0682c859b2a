"""Products of 16-bit or 32-bit activations and weights of 8 or 4 bits.

int8 weights have a scale for each row. int4 weights lie two to a byte with the high half first, and mean `(q - 8) *
scale + zero`, with `scales` as `[k / group, n, 2]`. `packed` holds them in the order of the device's kernel.
"""

from collections.abc import Sequence
from typing import Any, Literal

from registry.errors import is_out_of_memory
from registry.problems.built_in import BuiltIn, Float, Size, normal, require
from registry.problems.case import ProblemCase
from registry.tensors import Tensor

_INNER_TILES = 8


def inputs(
    m: Size = 1,
    n: Size = 1024,
    k: Size = 1024,
    bits: Literal[4, 8] = 8,
    group: Size = 0,
    dtype: Float = "bfloat16",
) -> tuple[Any, ...]:
    """Returns x, the quantized weight, its scales, and for 4 bits the weight as the device's kernel packs it."""
    import torch

    x = normal(m, k, dtype=dtype)
    if bits == 8:
        scales = torch.exp2(3 * torch.rand(n) - 1.5) / (74 * k**0.5)
        return x, torch.randint(-128, 128, (n, k), dtype=torch.int8), scales.to(dtype), None
    require(k % group == 0 and k % 2 == 0, f"-k must be even, and a multiple of --group {group}")
    weight = torch.randint(256, (n, k // 2), dtype=torch.uint8)
    scales = torch.exp2(3 * torch.rand(k // group, n) - 1.5) / (5 * k**0.5)
    zeros = scales * torch.randn(scales.shape)
    return x, weight, torch.stack([scales, zeros], -1).to(dtype), _packed(weight)


def _unpacked(weight: Tensor) -> Tensor:
    """Returns the 4-bit values one to a byte. The high half of a byte comes first."""
    import torch

    return torch.stack([weight >> 4, weight & 15], -1).flatten(1)


def _can_pack(weight: Tensor) -> bool:
    return weight.shape[0] % 16 == 0 and (weight.is_cpu or 2 * weight.shape[1] % (16 * _INNER_TILES) == 0)


def _packed(weight: Tensor) -> Tensor:
    """Returns the same bytes in the order of the device's kernel. A model packs once, so this is not timed."""
    import torch

    if weight.is_meta or not _can_pack(weight):
        return weight.clone()
    if weight.is_cpu:
        return torch.ops.aten._convert_weight_to_int4pack_for_cpu(_unpacked(weight).int(), 1)
    try:
        return torch._convert_weight_to_int4pack(weight, _INNER_TILES).view(torch.uint8).view(weight.shape)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return weight.clone()  # Such a GPU lacks the product too, and the emulation reads the plain weights.


def weight_only_mm(x: Tensor, weight: Tensor, scales: Tensor, packed: Tensor | None) -> Tensor:
    """x[m, k] @ weight[n, k].T, for int8 weights with a scale per row, or int4 with a scale and a zero per group"""
    if packed is None:
        return (x.float() @ weight.float().T * scales).to(x.dtype)
    scale, zero = scales.float().permute(2, 1, 0)[..., None]
    levels = _unpacked(weight).float().unflatten(1, (len(scales), -1))
    return (x.float() @ ((levels - 8) * scale + zero).flatten(1).T).to(x.dtype)


def _device_kernel(x: Tensor, weight: Tensor, scales: Tensor, packed: Tensor | None) -> Tensor:
    import torch

    (n, _), k = weight.shape, x.shape[1]
    if packed is None:
        if x.is_cpu and k % 16:
            raise ValueError("the CPU's kernel reads 16 weights at a time")
        return torch._weight_int8pack_mm(x, weight, scales)
    if not _can_pack(weight):
        raise ValueError("the weights cannot be packed at these sizes")
    if x.is_cpu:
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x, packed, k // len(scales), scales)
    tiles = packed.view(torch.int32).view(n // 8, k // (16 * _INNER_TILES), 32, _INNER_TILES // 2)
    return torch._weight_int4pack_mm(x, tiles, k // len(scales), scales)


def _canonical(values: dict[str, Any]) -> dict[str, Any]:
    require(
        values["bits"] == 4 or not values["group"], "--group is for --bits 4; 8 bits have a scale per row"
    )
    return values | {"group": values["group"] or (128 if values["bits"] == 4 else 0)}


def _from_int8(values: Sequence[Any]) -> ProblemCase:
    x, weight = values[:2]
    return PROBLEM.case(m=x.shape[0], n=weight.shape[0], k=x.shape[1], dtype=x.dtype)


def _from_int4(values: Sequence[Any]) -> ProblemCase:
    x, _, group, scales = values[:4]
    return PROBLEM.case(m=x.shape[0], n=scales.shape[1], k=x.shape[1], bits=4, group=group, dtype=x.dtype)


PROBLEM = BuiltIn(
    "weight_only_mm", weight_only_mm, inputs, canonical=_canonical, weights=("weight", "scales", "packed")
)
PROBLEM.runs_as(_device_kernel, is_probed=True)
PROBLEM.emulated_by(weight_only_mm)

OP = PROBLEM.as_op(
    from_calls={
        "aten::_weight_int8pack_mm": _from_int8,
        "aten::_weight_int4pack_mm": _from_int4,
        "aten::_weight_int4pack_mm_for_cpu": _from_int4,
    },
    examples=(
        "weight_only_mm -m 3 -n 32 -k 64",
        "weight_only_mm -m 3 -n 32 -k 128 --bits 4 --group 32",
        "weight_only_mm -m 3 -n 5 -k 12 --bits 4 --group 6 --dtype float16",
    ),
)
