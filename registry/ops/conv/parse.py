"""Reads a conv command."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import ge, itemgetter
from typing import Any

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, boolean, integer, natural, one_of, positive, steering
from registry.guesses import Guess
from registry.op import Command
from registry.ops.conv.signature import AXES, Conv
from registry.tensors import Shape, checked_layout


def _per_axis(prefix: str, shorts: str, default: int, convert: Callable[[str], int]) -> list[Flag]:
    # 2D lines carry zeros in their depth flags, so depth is checked only once the rank is known.
    return [
        Flag(short, f"{prefix}_{axis}", default, natural if axis == "d" else convert)
        for short, axis in zip(shorts, "dhw", strict=True)
    ]


_CAST_FLAGS = {"U": "in_cast_type", "R": "wei_cast_type", "T": "out_cast_type"}
_cast_type = one_of("-1", "fp32", "fp16", "bf16", "fp8", "bf8")

FLAGS = FlagTable(
    Flag("n", "batchsize", 100, positive),
    Flag("c", "in_channels", 3, positive),
    Flag("k", "out_channels", 32, positive),
    *_per_axis("in", "!HW", 32, positive),
    *_per_axis("fil", "@yx", 3, positive),
    *_per_axis("pad", "$pq", 0, natural),
    *_per_axis("conv_stride", "#uv", 1, positive),
    *_per_axis("dilation", "^lj", 1, positive),
    *_per_axis("trans_output_pad", "%YX", 0, natural),
    Flag("_", "spatial_dim", None, one_of(1, 2, 3)),
    Flag("g", "group_count", 1, integer),
    Flag("F", "forw", None, one_of(*range(11))),
    Flag("m", "mode", "conv", one_of("conv", "trans")),
    Flag("z", "pad_mode", "default", one_of("default", "same", "valid")),
    Flag("I", "in_layout", None, str.upper),
    Flag("f", "fil_layout", None, str.upper),
    Flag("O", "out_layout", None, str.upper),
    Flag("b", "bias", False, boolean),
    Flag("Z", "tensor_vect", 0, one_of(0, 1)),
    Flag("L", "vector_length", 1, one_of(1, 4, 8)),
    *(Flag(short, name, "-1", _cast_type) for short, name in _CAST_FLAGS.items()),
    Flag("M", "math_type", 1, one_of(0, 1)),
    *steering("s search", "S solution", "P printconv", "C verification_cache", "G gpualloc", "r pad_val"),
    *steering("o dump_output", "d in_data", "e weights", "a in_bias", "D dout_data", "N init_output_nan"),
    *steering("~ gpubuffer_check", "& tuning_policy", "J use_hip_graph"),
)

_LAYOUT_FLAGS = ("in_layout", "fil_layout", "out_layout")
_WITH_BIAS_CASE = {7: ("bias",), 8: ("bwd", "bias"), 9: ("wrw", "bias"), 10: ("bwd", "wrw", "bias")}
_BITS = {"fwd": 1, "bwd": 2, "wrw": 4}
_AXIS_PREFIXES = ("in", "fil", "conv_stride", "dilation", "pad", "trans_output_pad")

_layouts_of = itemgetter(*_LAYOUT_FLAGS)
_cast_types_of = itemgetter(*_CAST_FLAGS.values())
_axis_values_of = {
    rank: itemgetter(*(f"{prefix}_{axis}" for axis in axes for prefix in _AXIS_PREFIXES))
    for rank, axes in AXES.items()
}
_split_by_prefix = itemgetter(
    *(slice(start, None, len(_AXIS_PREFIXES)) for start in range(len(_AXIS_PREFIXES)))
)


def parse(command: Command) -> list[Conv]:
    """Returns one case for every direction that a `conv` command asks for."""
    flags = {**command.defaults, **command.given}
    layouts = _layouts_of(flags)
    rank = _rank(command, flags["spatial_dim"], layouts)
    transposed = flags["mode"] == "trans"
    size, filter_, stride, dilation, padding, output_padding = _axes(flags, rank)
    if flags["pad_mode"] != "default" and not transposed and 1 in (max(dilation), max(filter_)):
        same = (max(f - (n % s or s), 0) // 2 for n, f, s in zip(size, filter_, stride, strict=True))
        padding = tuple(same) if flags["pad_mode"] == "same" else (0,) * rank
    in_layout, filter_layout, out_layout = _checked_layouts(layouts, rank)
    boo = (flags["forw"] in (None, 7) or flags["bias"]) and command.dialect == "boo"
    command.dialects_differ = flags["forw"] in (None, 7)
    (direction, bias), *others = _directions(flags["forw"], flags["bias"], boo)
    first = Conv(
        direction=direction,
        dtype=command.dtype,
        batch=flags["batchsize"],
        in_channels=flags["in_channels"],
        out_channels=flags["out_channels"],
        size=size,
        filter=filter_,
        padding=padding,
        stride=stride,
        dilation=dilation,
        output_padding=output_padding if transposed else (0,) * rank,
        in_layout=in_layout,
        filter_layout=filter_layout,
        out_layout=out_layout,
        groups=max(flags["group_count"], 1),
        transposed=transposed,
        bias=bias,
        tf32=flags["math_type"] == 0 and command.dtype == "float32",
        vector_length=_vector_length(flags),
        casts=_casts(_cast_types_of(flags)),
    )
    if command.logged:
        first = _as_called(first, command)
    _validate(first)
    return [first, *(replace(first, direction=direction, bias=bias) for direction, bias in others)]


def _as_called(conv: Conv, command: Command) -> Conv:
    """Returns the call that a logged line records, and notes what MIOpen's logger leaves out."""
    if "forw" not in command.given:
        command.warnings.append(Guess("the logged line gives no direction, so all three are timed"))
    if not conv.transposed:
        return conv
    if max(conv.stride) > 1 and not any(flag.startswith("trans_output_pad") for flag in command.given):
        command.warnings.append(
            Guess("MIOpen does not log a transposed conv's output padding; it is taken to be 0")
        )
    # The logger prints the output channels of one group, where the driver takes those of all groups.
    return replace(conv, out_channels=conv.out_channels * conv.groups)


def _rank(command: Command, stated: int | None, layouts: tuple[str | None, ...]) -> int:
    """Returns the stated rank, or else the one that the layouts imply.

    BOO lets the layouts overrule a rank of 2.
    """
    if stated not in (None, 2):
        return stated
    for layout in layouts:
        if layout and (implied := len(layout) - 2) in AXES:
            return implied if stated in (None, implied) or command.dialect == "boo" else 2
    return 2


@functools.cache
def _checked_layouts(layouts: tuple[str | None, ...], rank: int) -> tuple[str, ...]:
    pairs = zip(layouts, _LAYOUT_FLAGS, strict=True)
    return tuple(checked_layout(layout, rank + 2, f"--{flag}") for layout, flag in pairs)


def _axes(flags: Mapping[str, Any], rank: int) -> tuple[Shape, ...]:
    """Returns a value per axis for every prefix in `_AXIS_PREFIXES`."""
    if rank == 3:
        for prefix in _AXIS_PREFIXES[:4]:
            if flags[f"{prefix}_d"] < 1:
                raise ParseError(f"--{prefix}_d is 0, but a 3D conv needs 1 or more")
    return _split_by_prefix(_axis_values_of[rank](flags))


@functools.cache
def _directions(forw: int | None, bias: bool, boo: bool) -> list[tuple[str, bool]]:
    """Returns every direction that the line asks for, and whether the bias takes part in it."""
    if forw is None:
        forw = int(boo)
    if forw > 7 or (boo and forw == 7):
        return [(direction, direction == "bias") for direction in _WITH_BIAS_CASE[forw]]
    return [(name, bias and (name == "fwd" or not boo)) for name, bit in _BITS.items() if (forw or 7) & bit]


@functools.cache
def _casts(types: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((flag, cast) for flag, cast in zip(_CAST_FLAGS.values(), types, strict=True) if cast != "-1")


def _vector_length(flags: Mapping[str, Any]) -> int:
    length = flags["vector_length"]
    if flags["tensor_vect"]:
        return max(length, 4)  # Old int8 lines have -Z 1 alone, for vectors of 4.
    if length != 1:
        raise ParseError(f"--vector_length {length} needs --tensor_vect 1")
    return 1


def _validate(conv: Conv) -> None:
    for flag, channels in (("-c", conv.in_channels), ("-k", conv.out_channels)):
        if channels % conv.groups:
            raise ParseError(
                f"-g {conv.groups} does not divide {flag} {channels}; use a divisor of -c and -k"
            )
    if conv.transposed and any(map(ge, conv.output_padding, conv.stride)):
        raise ParseError(f"output padding {conv.output_padding} must be below the stride {conv.stride}")
    if min(conv.out_size) < 1:
        fix = "pad less" if conv.transposed else "use a larger input or padding, or a smaller filter"
        raise ParseError(f"the output would be empty (size {'x'.join(map(str, conv.out_size))}); {fix}")
