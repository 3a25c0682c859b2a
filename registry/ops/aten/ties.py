"""Where several elements are equal, an op that returns indices may point at any of them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from registry.ops.aten.families import Arguments
from registry.ops.aten.signature import Aten

if TYPE_CHECKING:
    from torch import Tensor

_CHOOSES = re.compile(r"(arg|cum)?(max|min)|(arg)?sort|topk|kthvalue|median")
_POOLS = re.compile(r"adaptive_max_pool([123])d|max_pool([123])d_with_indices")


def settle_ties(
    case: Aten, inputs: Sequence[Tensor], outputs: Sequence[Tensor], expected: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    import torch

    name, arguments = case.analysis.overload.name, case.analysis.named(inputs)
    chosen, wanted = outputs[-1], expected[-1]
    if pool := _POOLS.fullmatch(name):
        rank = int(pool[1] or pool[2])
        x = arguments["self"]
        fair = _same_value(x.flatten(-rank), -1, chosen.flatten(-rank), wanted.flatten(-rank))
        fair = fair.reshape(wanted.shape) & _within_window(arguments, chosen, x.shape[-rank:])
    elif _CHOOSES.fullmatch(name) and "dim" in arguments and not arguments.get("stable"):
        fair = _fair_along_dim(name, arguments["self"], arguments["dim"], chosen, wanted)
    else:
        return tuple(expected)
    return (*expected[:-1], torch.where(fair, chosen, wanted))


def _same_value(x: Tensor, dim: int, chosen: Tensor, wanted: Tensor) -> Tensor:
    inside = chosen.clamp(0, x.shape[dim] - 1)
    return (inside == chosen) & (x.gather(dim, inside) == x.gather(dim, wanted))


def _fair_along_dim(name: str, x: Tensor, dim: int | None, chosen: Tensor, wanted: Tensor) -> Tensor:
    import torch

    if dim is None or not x.dim():
        x, dim = x.reshape(-1), 0
    picks = chosen.reshape(*x.shape[:dim], -1, *x.shape[dim + 1 :])
    fair = _same_value(x, dim, picks, wanted.reshape(picks.shape))
    if name.startswith("cum"):
        fair &= picks <= torch.ones_like(picks).cumsum(dim) - 1
    else:  # no element may be picked twice
        fair &= picks.sort(dim).values.diff(dim=dim).ne(0).all(dim, keepdim=True)
    return fair.reshape(wanted.shape)


def _within_window(arguments: Arguments, chosen: Tensor, sizes: Sequence[int]) -> Tensor:
    import torch

    inside = torch.ones_like(chosen, dtype=torch.bool)
    for axis, size in enumerate(sizes):
        count = chosen.shape[axis - len(sizes)]
        window = torch.arange(count, device=chosen.device).reshape(-1, *[1] * (len(sizes) - axis - 1))
        place = chosen // math.prod(sizes[axis + 1 :]) % size
        if "kernel_size" in arguments:
            kernel, dilation = arguments["kernel_size"][axis], arguments["dilation"][axis]
            stride = (arguments["stride"] or arguments["kernel_size"])[axis]
            offset = place + arguments["padding"][axis] - window * stride
            inside &= (offset >= 0) & (offset < kernel * dilation) & (offset % dilation == 0)
        else:
            inside &= (place >= window * size // count) & (place * count < (window + 1) * size)
    return inside
