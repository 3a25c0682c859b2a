"""Splits a stored command into its sizes and its other values. It reads only the text, so it needs no plugin."""

import json
import re
from typing import NamedTuple

from farm.core.formatting import short_command
from farm.core.ranges import skeleton
from registry import ParseError, parse_command
from registry.catalog import commands
from registry.tensors import dense_strides

_FLAG_START = re.compile(r" --?(?=[A-Za-z_])")
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_DECIMAL = re.compile(r"-?[0-9]{1,18}\.[0-9]{1,18}")
_SHAPE = re.compile(r"[0-9]{1,18}([x,][0-9]{1,18})+")

Value = int | float | str


class Part(NamedTuple):
    """A Part names one value of a command. A shape has a part for each of its dimensions."""

    flag: str
    """The arguments of an `aten::` line have no names, so theirs start with `#`."""
    dimension: int | None = None


PROGRAM = Part("#program")
"""This is the text before the first flag."""
ARGUMENTS = Part("#arguments")
"""This holds what is no size in an `aten::` line: the types, the layouts and the constants."""
CONSTANTS = "#constants"
"""This flag holds the whole numbers among the constants of an `aten::` line, such as the shape of a view."""


def parts_of(command: str) -> dict[Part, Value]:
    """Returns the values of a command, in the order in which it gives them."""
    if "::" in command.partition(" ")[0] and (parts := _parts_of_lists(command)):
        return parts
    program, *flags = _FLAG_START.split(command)
    parts = {PROGRAM: program}
    for flag in flags:
        name, _, text = flag.partition(" ")
        if _SHAPE.fullmatch(text):
            parts |= {Part(name, at): int(size) for at, size in enumerate(re.split("[x,]", text))}
        else:
            is_whole, is_decimal = _WHOLE.fullmatch(text), _DECIMAL.fullmatch(text)
            parts[Part(name)] = int(text) if is_whole else float(text) if is_decimal else text
    return parts


def _parts_of_lists(command: str) -> dict[Part, Value] | None:
    """Reads the four lists of torch.profiler. Strides grow with the sizes, so only the layout that they give counts."""
    try:
        dims, types, strides, constants = command.split('"')[1::2]
        tensors = list(zip(_tensors_in(dims), _tensors_in(strides), strict=True))
        layouts = [_layout(shape, steps) for shape, steps in tensors]
    except (ValueError, TypeError, LookupError):
        return None
    texts, numbers = skeleton(constants)
    parts: dict[Part, Value] = {ARGUMENTS: repr((types, layouts, texts))}
    for number, (shape, _) in enumerate(tensors):
        parts |= {Part(f"#{number}", at): size for at, size in enumerate(shape)}
    return parts | {Part(CONSTANTS, at): number for at, number in enumerate(numbers)}


def _tensors_in(text: str) -> list[list[int]]:
    arguments = [argument for argument in json.loads(text) if argument]
    return [
        one for argument in arguments for one in (argument if isinstance(argument[0], list) else [argument])
    ]


def _layout(shape: list[int], strides: list[int]) -> object:
    """Returns nothing for a contiguous tensor, the order of the dimensions for a packed one, and else the strides."""
    if tuple(strides) == dense_strides(tuple(shape)):
        return None
    order = sorted(range(len(shape)), key=lambda at: (-strides[at], shape[at] == 1))
    return ("packed", order) if tuple(strides) == dense_strides(tuple(shape), order) else strides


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
