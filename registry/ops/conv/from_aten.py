"""ATen's convolutions as conv cases, and the reverse."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from registry.dtypes import COMMON_FLOATS
from registry.op import AtenCall
from registry.ops.conv.signature import AXES, Conv
from registry.tensors import Shape, TensorSpec, logical_layout

_NAMES = re.compile(r"aten::(conv(_transpose)?[123]d|convolution(_backward)?)")


def from_aten(name: str, arguments: Mapping[str, Any]) -> list[Conv]:
    """Returns the conv cases for an ATen convolution or its backward, or none if conv cannot express the call."""
    if not _NAMES.fullmatch(name):
        return []
    x, w, bias, dy = (arguments.get(key) for key in ("input", "weight", "bias", "grad_output"))
    assert x and w
    rank = len(w.shape) - 2
    if rank not in AXES or len(x.shape) != len(w.shape) or x.dtype not in COMMON_FLOATS:
        return []
    usual = _memory_format(x, w)
    in_layout, filter_layout, out_layout = (
        _layout(tensor, usual) if tensor else usual for tensor in (x, w, dy)
    )
    if not (in_layout and filter_layout and out_layout) or (bias and not bias.has_strides((1,))):
        return []

    def per_axis(argument: str) -> Shape:
        values = tuple(arguments[argument])
        return values * rank if len(values) == 1 else values

    transposed = arguments.get("transposed", "transpose" in name)
    conv = Conv(
        direction="fwd",
        dtype=x.dtype,
        batch=x.shape[0],
        in_channels=x.shape[1],
        out_channels=w.shape[1] * arguments["groups"] if transposed else w.shape[0],
        size=x.shape[2:],
        filter=w.shape[2:],
        padding=per_axis("padding"),
        stride=per_axis("stride"),
        dilation=per_axis("dilation"),
        output_padding=per_axis("output_padding") if transposed else (0,) * rank,
        in_layout=in_layout,
        filter_layout=filter_layout,
        out_layout=out_layout,
        groups=arguments["groups"],
        transposed=transposed,
        bias=bias is not None,
    )
    if any(extra >= stride for extra, stride in zip(conv.output_padding, conv.stride, strict=True)):
        return []
    return _gradients(conv, *arguments["output_mask"]) if dy else [conv]


def to_aten(conv: Conv) -> AtenCall:
    """Returns the ATen call that does the case's work."""
    bias = (2,) if conv.bias else ()
    if conv.direction == "fwd":
        return AtenCall("convolution.default", (0, 1, *bias), (0,))
    positions = {"bwd": ((0, 2), (0, *bias)), "wrw": ((0, 1), (1, *bias)), "bias": ((0,), (2,))}
    return AtenCall("convolution_backward.default", *positions[conv.direction])


def _gradients(conv: Conv, of_input: bool, of_weight: bool, of_bias: bool) -> list[Conv]:
    directions = [name for name, wanted in (("bwd", of_input), ("wrw", of_weight)) if wanted] or ["bias"]
    # The bias gradient is computed once, so only the last case has it.
    return [
        replace(conv, direction=direction, bias=of_bias and direction == directions[-1])
        for direction in directions
    ]


def _memory_format(x: TensorSpec, w: TensorSpec) -> str:
    """Returns torch's layout for the output: channels last if an operand has it and is not also contiguous."""
    plain = logical_layout(len(x.shape))
    last = f"N{plain[2:]}C"
    chosen = len(plain) > 3 and any(
        tensor.has_layout(last) and not tensor.has_layout(plain) for tensor in (x, w)
    )
    return last if chosen else plain


def _layout(tensor: TensorSpec, usual: str) -> str | None:
    """Returns a tensor's layout, or None if it is not packed.

    Dimensions of size 1 let several layouts fit, and then the usual one wins.
    """
    plain = logical_layout(len(tensor.shape))
    by_stride = "".join(sorted(plain, key=lambda letter: -tensor.strides[plain.index(letter)]))
    return next((layout for layout in (usual, plain, by_stride) if tensor.has_layout(layout)), None)
