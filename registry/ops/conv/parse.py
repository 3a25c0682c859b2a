"""Reads a conv command."""

from collections.abc import Callable
from dataclasses import replace

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, boolean, integer, natural, one_of, positive, steering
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


def parse(command: Command) -> list[Conv]:
    rank = _rank(command)
    transposed = command["mode"] == "trans"
    size, filter_, stride, dilation = (
        _axes(command, prefix, rank, minimum=1) for prefix in ("in", "fil", "conv_stride", "dilation")
    )
    padding = _axes(command, "pad", rank)
    if command["pad_mode"] != "default" and not transposed and 1 in (max(dilation), max(filter_)):
        same = (max(f - (n % s or s), 0) // 2 for n, f, s in zip(size, filter_, stride, strict=True))
        padding = tuple(same) if command["pad_mode"] == "same" else (0,) * rank
    in_layout, filter_layout, out_layout = (
        checked_layout(command[flag], rank + 2, f"--{flag}") for flag in _LAYOUT_FLAGS
    )
    (direction, bias), *others = _directions(command)
    first = Conv(
        direction=direction,
        dtype=command.dtype,
        batch=command["batchsize"],
        in_channels=command["in_channels"],
        out_channels=command["out_channels"],
        size=size,
        filter=filter_,
        padding=padding,
        stride=stride,
        dilation=dilation,
        output_padding=_axes(command, "trans_output_pad", rank) if transposed else (0,) * rank,
        in_layout=in_layout,
        filter_layout=filter_layout,
        out_layout=out_layout,
        groups=max(command["group_count"], 1),
        transposed=transposed,
        bias=bias,
        tf32=command["math_type"] == 0 and command.dtype == "float32",
        vector_length=_vector_length(command),
        casts=tuple((flag, command[flag]) for flag in _CAST_FLAGS.values() if command[flag] != "-1"),
    )
    if command.logged and transposed and first.groups > 1:
        command.warnings.append(
            "MIOpen logs -k of a grouped transposed conv divided by -g, but the line is read as the driver "
            f"reads it; the logged layer is -k {first.out_channels * first.groups}"
        )
    _validate(first)
    return [first, *(replace(first, direction=direction, bias=bias) for direction, bias in others)]


def _rank(command: Command) -> int:
    """As stated, or else as the layouts imply. BOO lets the layouts overrule its default of 2."""
    stated = command["spatial_dim"]
    if stated is None or (stated == 2 and command.dialect == "boo"):
        implied = (len(command[flag]) - 2 for flag in _LAYOUT_FLAGS if command[flag])
        return next((rank for rank in implied if rank in AXES), 2)
    return stated


def _axes(command: Command, prefix: str, rank: int, minimum: int = 0) -> Shape:
    values = tuple([command[f"{prefix}_{axis}"] for axis in AXES[rank]])
    if values[0] < minimum:
        raise ParseError(f"--{prefix}_d is {values[0]}, but a 3D conv needs {minimum} or more")
    return values


def _directions(command: Command) -> list[tuple[str, bool]]:
    """Each direction that the line asks for, and whether the bias takes part in it."""
    boo = command.dialect == "boo"
    forw = command["forw"] if command["forw"] is not None else int(boo)
    if forw > 7 or (boo and forw == 7):
        return [(direction, direction == "bias") for direction in _WITH_BIAS_CASE[forw]]
    chosen = [direction for direction, bit in _BITS.items() if (forw or 7) & bit]
    return [(direction, command["bias"] and (direction == "fwd" or not boo)) for direction in chosen]


def _vector_length(command: Command) -> int:
    length = command["vector_length"]
    if command["tensor_vect"]:
        return max(length, 4)  # old int8 lines have -Z 1 alone, for vectors of 4
    if length != 1:
        raise ParseError(f"--vector_length {length} needs --tensor_vect 1")
    return 1


def _validate(conv: Conv) -> None:
    for flag, channels in (("-c", conv.in_channels), ("-k", conv.out_channels)):
        if channels % conv.groups:
            raise ParseError(
                f"-g {conv.groups} does not divide {flag} {channels}; use a divisor of -c and -k"
            )
    if any(extra >= stride for extra, stride in zip(conv.output_padding, conv.stride, strict=True)):
        raise ParseError(f"output padding {conv.output_padding} must be below the stride {conv.stride}")
    if min(conv.out_size) < 1:
        fix = "pad less" if conv.transposed else "use a larger input or padding, or a smaller filter"
        raise ParseError(f"the output would be empty (size {'x'.join(map(str, conv.out_size))}); {fix}")
