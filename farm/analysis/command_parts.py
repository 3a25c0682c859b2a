"""Splits a stored command into its sizes and its other values. It reads only the text, so it needs no plugin."""

import json
import re
from typing import NamedTuple

from farm.core.formatting import short_command
from registry import ParseError, parse_command
from registry.catalog import commands
from registry.tensors import dense_strides

_FLAG_START = re.compile(r" --?(?=[A-Za-z_])")
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_DECIMAL = re.compile(r"-?[0-9]{1,18}\.[0-9]{1,18}")
_SHAPE = re.compile(r"[0-9]{1,18}([x,][0-9]{1,18})+|\[-?[0-9]{1,18}(, -?[0-9]{1,18})*\]")
_QUOTED = re.compile(r"'([^']*)'")

Value = int | float | str


class Part(NamedTuple):
    """A Part names one value of a command. A shape has a part for each of its dimensions."""

    flag: str
    """The tensors of an `aten::` line have no names, so theirs start with `#`."""
    dimension: int | None = None


PROGRAM = Part("#program")
"""This is the text before the first flag, or the types of an `aten::` line."""


def parts_of(command: str) -> dict[Part, Value]:
    """Returns the values of a command, in the order in which it gives them."""
    if "::" in command.partition(" ")[0] and (parts := _parts_of_lists(command)):
        return parts
    program, *flags = _FLAG_START.split(command)
    parts = {PROGRAM: program}
    for flag in flags:
        name, _, text = flag.partition(" ")
        parts |= _parts_of_flag(name, text)
    return parts


def _parts_of_flag(name: str, text: str) -> dict[Part, Value]:
    if _SHAPE.fullmatch(text):
        return {Part(name, at): int(size) for at, size in enumerate(_WHOLE.findall(text))}
    return {
        Part(name): int(text) if _WHOLE.fullmatch(text) else float(text) if _DECIMAL.fullmatch(text) else text
    }


def _parts_of_lists(command: str) -> dict[Part, Value] | None:
    """Reads the four lists of torch.profiler. Strides grow with the sizes, so only the layout that they give counts."""
    try:
        dims, types, strides, constants = command.split('"')[1::2]
        tensors = list(zip(_tensors_in(dims), _tensors_in(strides), strict=True))
        layouts = [_layout(shape, steps) for shape, steps in tensors]
    except (ValueError, TypeError, LookupError):
        return None
    parts: dict[Part, Value] = {PROGRAM: types}
    for number, ((shape, _), layout) in enumerate(zip(tensors, layouts, strict=True)):
        parts |= {Part(f"#{number}", at): size for at, size in enumerate(shape)}
        if layout:
            parts[Part(f"layout{number}")] = layout
    for number, text in enumerate(_QUOTED.findall(constants)):
        if text:
            parts |= _parts_of_flag(f"arg{number}", text)
    return parts


def _tensors_in(text: str) -> list[list[int]]:
    arguments = [argument for argument in json.loads(text) if argument]
    return [
        one for argument in arguments for one in (argument if isinstance(argument[0], list) else [argument])
    ]


def _layout(shape: list[int], strides: list[int]) -> str | None:
    """Returns nothing for a contiguous tensor, the order of the dimensions for a packed one, and else the strides."""
    if tuple(strides) == dense_strides(tuple(shape)):
        return None
    order = sorted(range(len(shape)), key=lambda at: (-strides[at], shape[at] == 1))
    is_packed = tuple(strides) == dense_strides(tuple(shape), order)
    return f"order{tuple(order)}" if is_packed else f"strides{tuple(strides)}"


def default_number(command: str, part: Part) -> Value | None:
    """Returns the number that a flag of this command stands for if it is left out, such as 1 for `gemm -b`.

    It parses the command with and without the flag, which only a built-in op allows without its plugin.
    """
    op = commands().get(short_command(command).partition(" ")[0])
    if op is None or op.draw or part.dimension is not None:
        return None
    shorter = re.sub(rf" --?{re.escape(part.flag)} \S+", "", command)
    try:
        given, implied = (parse_command(line)[0].whole_flags() for line in (command, shorter))
    except ParseError:
        return None
    changed = [value for name, value in implied.items() if value != given.get(name)]
    # Adding zero turns a switch into the 0 or 1 that a command has for it.
    return changed[0] + 0 if len(changed) == 1 and isinstance(changed[0], int | float) else None
