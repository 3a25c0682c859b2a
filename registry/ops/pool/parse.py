"""Reads a pool command, in its old form (`-n -c -H -W`) or its new one (`--input`)."""

from dataclasses import replace
from typing import NamedTuple

from registry.errors import ParseError
from registry.flags import Flag, FlagTable, natural, one_of, positive, steering
from registry.guesses import Guess
from registry.op import Command
from registry.ops._common import BOTH_DIRECTIONS, directions, stated_strides
from registry.ops.pool.signature import SHORT_FLAGS, Pool, packed_like
from registry.tensors import Shape, checked_layout, layout_strides


class _Tensor(NamedTuple):
    """This holds the shape and strides that a flag such as `--input` gives."""

    shape: Shape
    strides: Shape


def _tensor(text: str) -> _Tensor:
    sizes, _, layout = text.partition(",")
    if sizes.count("x") not in (3, 4):
        raise ParseError("expected 4 or 5 sizes, such as 8x64x56x56")
    shape = tuple(map(positive, sizes.split("x")))
    if not layout or layout.isalpha():
        strides = layout_strides(shape, checked_layout(layout.upper() or None, len(shape), "the layout"))
    elif len(strides := tuple(map(natural, layout.split("x")))) != len(shape):
        raise ParseError(f"expected {len(shape)} strides after the comma")
    span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < span:
            raise ParseError("the strides make elements overlap")
        span += (size - 1) * stride
    return _Tensor(shape, stated_strides(shape, strides))


def _tensor_or_size(text: str) -> _Tensor | int:
    """Reads a tensor or one size, because the new form reuses the old letters for depth, height and width."""
    return _tensor(text) if "x" in text else natural(text)


_LONG_FLAGS = {"window": "win", "stride": "pool_stride", "padding": "pad"}
_OLD_SIZES = {"dinput": "in_d", "doutput": "in_h", "input": "in_w"}

FLAGS = FlagTable(
    Flag("W", "input", None, _tensor_or_size),
    Flag("O", "output", None, _tensor),
    Flag("D", "dinput", None, _tensor_or_size),
    Flag("H", "doutput", None, _tensor_or_size),
    Flag("n", "batchsize", 100, positive),
    Flag("c", "in_channels", 3, positive),
    *(Flag("", name, 32, natural) for name in _OLD_SIZES.values()),
    Flag("d", "spatial_dim", 2, one_of(2, 3)),
    *(
        Flag(letter, f"{_LONG_FLAGS[field]}_{axis}", default, natural)
        for field, default in (("window", 3), ("stride", 1), ("padding", 0))
        for letter, axis in zip(SHORT_FLAGS[field], "dhw", strict=True)
    ),
    Flag("m", "mode", "max", one_of("max", "avg", "avg_in")),
    Flag("z", "pad_mode", "default", one_of("default", "same", "valid")),
    BOTH_DIRECTIONS,
    *steering("M index_position", "I index_type", "r pad_val", "P print"),
    *steering("j in_data", "k out_data", "l dump_root", "U mt"),
)


def parse(command: Command) -> list[Pool]:
    """Returns one case for every direction that a `pool` command asks for."""
    x = _input(command)
    size = x.shape[2:]
    window, stride, padding = (
        tuple(command[f"{prefix}_{axis}"] for axis in "dhw"[-len(size) :]) for prefix in _LONG_FLAGS.values()
    )
    for what, values in (("input size", size), ("window", window), ("stride", stride)):
        if 0 in values:
            raise ParseError(f"the {what} {values} must be 1 or more")
    overhangs = False
    if command["pad_mode"] == "valid":
        padding = (0,) * len(size)
    elif command["pad_mode"] == "same":
        totals = [max(f - (n % s or s), 0) for n, f, s in zip(size, window, stride, strict=True)]
        padding, overhangs = tuple(total // 2 for total in totals), any(total % 2 for total in totals)
    padded = overhangs or any(padding)
    pool = Pool(
        direction="fwd",
        dtype=command.dtype,
        shape=x.shape,
        mode="avg" if command["mode"] == "avg_in" and not padded else command["mode"],
        window=window,
        stride=stride,
        padding=padding,
        overhangs=overhangs,
        x_strides=x.strides,
    )
    _validate(pool)
    y = _overridden(command, "output", _Tensor(pool.y.shape, packed_like(pool.x, pool.y.shape)))
    dx, dy = _overridden(command, "dinput", x), _overridden(command, "doutput", y)
    cases = {
        "fwd": replace(pool, y_strides=y.strides),
        "bwd": replace(pool, direction="bwd", x_strides=dx.strides, y_strides=dy.strides),
    }
    if command.logged and len(directions(command)) > 1:
        command.warnings.append(Guess("the logged line does not name one direction, so both are timed"))
    return [cases[direction] for direction in directions(command)]


def _input(command: Command) -> _Tensor:
    sizes = {old: command[new] for new, old in _OLD_SIZES.items() if isinstance(command[new], int)}
    if not isinstance(x := command["input"], _Tensor):
        spatial = [sizes.get(name, command[name]) for name in _OLD_SIZES.values()][-command["spatial_dim"] :]
        return _Tensor((command["batchsize"], command["in_channels"], *spatial), ())
    if sizes or command.given.keys() & {"batchsize", "in_channels", *_OLD_SIZES.values()}:
        raise ParseError("the input is given both as a tensor and as separate sizes; use one form")
    if command.given.get("spatial_dim", len(x.shape) - 2) != len(x.shape) - 2:
        raise ParseError(f"-d {command['spatial_dim']} does not fit an input of rank {len(x.shape)}")
    return x


def _overridden(command: Command, flag: str, usual: _Tensor) -> _Tensor:
    if not isinstance(given := command[flag], _Tensor):
        return usual
    if given.shape != usual.shape:
        raise ParseError(f"--{flag} has shape {given.shape}, but this pooling needs {usual.shape}")
    return given


def _validate(pool: Pool) -> None:
    if min(pool.out_size) < 1:
        size = "x".join(map(str, pool.out_size))
        raise ParseError(f"the output would be empty (size {size}); use a larger input or a smaller window")
    if any(padding >= window for padding, window in zip(pool.padding, pool.window, strict=True)):
        raise ParseError(f"the padding {pool.padding} must be below the window {pool.window}")
