"""Rewrites ATen's convolutions and their gradients with ops that IREE compiles better.

Each of them is a forward convolution of rearranged operands, and a forward convolution is a matrix product.
The sums stay the same, so no rewrite loses precision.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


@dataclass(frozen=True)
class Geometry:
    """A Geometry holds the settings of a convolution, with one value per spatial axis."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    @classmethod
    def of(cls, w: Tensor, groups: int, *settings: Sequence[int]) -> "Geometry":
        """Returns the geometry for ATen's arguments, in which one number may stand for every axis."""
        rank = w.dim() - 2
        stride, padding, dilation = (tuple(setting) * (rank // len(setting)) for setting in settings)
        return cls(stride, padding, dilation, groups)


class AsForward:
    """This form expresses both gradients as forward convolutions."""

    def forward(self, x: Tensor, w: Tensor, g: Geometry) -> Tensor:
        """Returns the convolution of `x` with the filter `w`."""
        return torch.convolution(
            x, w, None, g.stride, g.padding, g.dilation, False, [0] * len(g.stride), g.groups
        )

    def input_gradient(self, dy: Tensor, w: Tensor, g: Geometry, size: Sequence[int]) -> Tensor:
        """Returns the input's gradient.

        It spreads `dy` out by the stride, and convolves it with the mirrored filter, whose input and output
        channels are exchanged.
        """
        for axis, stride in enumerate(g.stride, start=2):
            dy = _spread(dy, axis, stride)
        axes = zip(size, dy.shape[2:], w.shape[2:], g.padding, g.dilation, strict=True)
        edges = [(gap * (taps - 1) - pad, wanted + pad - held) for wanted, held, taps, pad, gap in axes]
        w = w.unflatten(0, (g.groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, w.dim())))
        plain = replace(g, stride=(1,) * len(edges), padding=(0,) * len(edges))
        if all(before == after >= 0 for before, after in edges):
            return self.forward(dy, w, replace(plain, padding=tuple(before for before, _ in edges)))
        return self.forward(_pad(dy, edges), w, plain)

    def weight_gradient(self, dy: Tensor, x: Tensor, g: Geometry, taps: Sequence[int]) -> Tensor:
        """Returns the filter's gradient.

        It uses `dy` as the filter, and sums over the batch as if it were channels.
        """
        x = x.unflatten(1, (g.groups, -1)).transpose(0, 2).flatten(1, 2)
        dw = self.forward(x, dy.transpose(0, 1), replace(g, stride=g.dilation, dilation=g.stride))
        return _crop(dw.transpose(0, 1), taps)


class AsMatmul(AsForward):
    """This form expresses convolutions as matrix products.

    It joins shifted copies of the input into one matrix, whose rows follow the input's memory order.
    """

    def forward(self, x: Tensor, w: Tensor, g: Geometry) -> Tensor:
        if _has_channels_last(x):
            patches, size = _patch_rows(x, w.shape[2:], g)
            filters = torch.cat([tap.unflatten(0, (g.groups, -1)).mT for tap in _taps(w)], dim=1)
            y = _product(patches, filters).transpose(0, 1)
            return y.reshape(len(x), *size, len(w)).movedim(-1, 1)
        x = _pad(x, [(pad, pad) for pad in g.padding]).unflatten(1, (g.groups, -1))
        shifted = _shifted_views(x, 3, w.shape[2:], g)
        patches = torch.cat(shifted, dim=2).flatten(3)
        filters = w.movedim(1, -1).flatten(1).unflatten(0, (g.groups, -1))
        y = _product(filters.expand(len(x), -1, -1, -1).flatten(0, 1), patches.flatten(0, 1))
        return y.reshape(len(x), len(w), *shifted[0].shape[3:])

    def weight_gradient(self, dy: Tensor, x: Tensor, g: Geometry, taps: Sequence[int]) -> Tensor:
        patches, _ = _patch_rows(x, taps, g)
        dw = _product(dy.transpose(0, 1).flatten(1).unflatten(0, (g.groups, -1)), patches)
        return dw.reshape(dy.shape[1], *taps, -1).movedim(-1, 1)


def rewrites(form: AsForward) -> dict[Any, Callable[..., Any]]:
    """Returns a table of decompositions that rewrite convolutions in the given form."""
    return {
        aten.convolution.default: partial(_convolution, form),
        aten.convolution_backward.default: partial(_gradients, form),
    }


def _convolution(form: AsForward, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = settings
    g = Geometry.of(w, groups, stride, padding, dilation)
    if transposed:
        size = _transposed_size(x, w, g, output_padding)
        y = form.input_gradient(x, w, g, size)
    elif isinstance(form, AsMatmul):
        y = form.forward(x, w, g)
    else:
        return NotImplemented
    return y if bias is None else y + bias.view(-1, *[1] * len(g.stride))


def _transposed_size(x: Tensor, w: Tensor, g: Geometry, output_padding: Sequence[int]) -> list[int]:
    axes = zip(x.shape[2:], w.shape[2:], g.stride, g.padding, g.dilation, itertools.cycle(output_padding))
    return [
        (n - 1) * stride - 2 * pad + gap * (taps - 1) + extra + 1 for n, taps, stride, pad, gap, extra in axes
    ]


def _gradients(form: AsForward, dy: Tensor, x: Tensor, w: Tensor, *settings: Any) -> tuple[Any, ...]:
    _, stride, padding, dilation, transposed, _, groups, wanted = settings
    g = Geometry.of(w, groups, stride, padding, dilation)
    dx = dw = dbias = None
    if wanted[0]:
        dx = form.forward(dy, w, g) if transposed else form.input_gradient(dy, w, g, x.shape[2:])
        dx = _crop(dx, x.shape[2:])
    if wanted[1]:
        dw = form.weight_gradient(*((x, dy) if transposed else (dy, x)), g, w.shape[2:])
    if wanted[2]:
        wide = torch.promote_types(dy.dtype, torch.float32)
        dbias = dy.to(wide).sum((0, *range(2, dy.dim()))).to(dy.dtype)
    return dx, dw, dbias


def _has_channels_last(x: Tensor) -> bool:
    return x.shape[1] > 1 and x.stride(1) == 1


def _crop(x: Tensor, size: Sequence[int]) -> Tensor:
    return x[:, :, *(slice(length) for length in size)]


def _pad(x: Tensor, edges: Sequence[tuple[int, int]]) -> Tensor:
    """Pads or crops the spatial axes.

    A channels-last tensor is padded in memory order, because IREE would otherwise transpose it.
    """
    x = x[(..., *(slice(max(-a, 0), min(b, 0) or None) for a, b in edges))]
    amounts = [max(edge, 0) for pair in reversed(edges) for edge in pair]
    if not any(amounts):
        return x
    if _has_channels_last(x):
        return torch.constant_pad_nd(x.movedim(1, -1), [0, 0, *amounts]).movedim(-1, 1)
    return torch.constant_pad_nd(x, amounts)


def _spread(x: Tensor, axis: int, stride: int) -> Tensor:
    """Follows each element along an axis with `stride - 1` zeros."""
    if stride == 1:
        return x
    moved = _has_channels_last(x)
    x, axis = (x.movedim(1, -1), axis - 1) if moved else (x, axis)
    amounts = [0, 0] * (x.dim() - axis - 1) + [0, stride - 1]
    x = torch.constant_pad_nd(x.unsqueeze(axis + 1), amounts).flatten(axis, axis + 1)
    return x.movedim(-1, 1) if moved else x


def _shifted_views(x: Tensor, first_axis: int, taps: Sequence[int], g: Geometry) -> list[Tensor]:
    """Returns, for each tap of the filter, the elements of a padded input that the tap multiplies."""
    per_axis = [
        [slice(tap * gap, size - (count - 1 - tap) * gap, stride) for tap in range(count)]
        for size, count, stride, gap in zip(x.shape[first_axis:], taps, g.stride, g.dilation, strict=False)
    ]
    return [x[(*[slice(None)] * first_axis, *slices)] for slices in itertools.product(*per_axis)]


def _patch_rows(x: Tensor, taps: Sequence[int], g: Geometry) -> tuple[Tensor, Sequence[int]]:
    """Returns the patches as `[groups, batch * positions, taps * channels]`, and the size of the output."""
    x = _pad(x, [(pad, pad) for pad in g.padding]).movedim(1, -1).unflatten(-1, (g.groups, -1))
    patches = torch.cat(_shifted_views(x, 1, taps, g), dim=-1)
    return patches.flatten(0, -3).transpose(0, 1), patches.shape[1:-2]


def _taps(w: Tensor) -> list[Tensor]:
    return [w[:, :, *tap] for tap in itertools.product(*map(range, w.shape[2:]))]  # type: ignore[index]


def _product(a: Tensor, b: Tensor) -> Tensor:
    return torch.mm(a[0], b[0])[None] if len(a) == 1 else torch.bmm(a, b)
