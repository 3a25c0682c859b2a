"""Reads an aten:: command."""

from collections.abc import Mapping
from typing import Any

from registry.errors import ParseError
from registry.flags import FlagTable
from registry.op import Command
from registry.ops.aten.notation import LISTS, Unrecorded, literal, read_lists
from registry.ops.aten.schemas import bind_names, bind_positions, overloads, split_name
from registry.ops.aten.signature import Aten, aten_case

_STEERING = FlagTable()


def parse(command: Command) -> list[Aten]:
    name, _ = split_name(command.name)
    overloads(name)  # an op that may not run is the cause to report, whatever follows it
    tokens = command.tokens
    count = next((index for index, token in enumerate(tokens) if token.startswith("-")), len(tokens))
    if count != len(LISTS):
        raise ParseError(
            f'aten::{name} takes 4 quoted lists, "dims" "types" "strides" "concrete", not {count}'
        )
    _STEERING.read(tokens[count:], abbreviations=command.dialect == "boo")
    lists = [literal(text, what) for what, text in zip(LISTS, tokens, strict=False)]
    named = bind_positions(command.name, read_lists(*lists))
    case = aten_case(name, named)
    command.warnings += assumptions(name, named)
    if ("TensorList", "") in zip(lists[1], lists[3], strict=True):
        command.warnings.append("a TensorList is read as float; give another type as its concrete value")
    return [case]


def assumptions(name: str, named: Mapping[str, Any]) -> list[str]:
    """What had to be assumed because the profiler does not record text."""
    return [
        f"traces do not record the argument {each.name} of aten::{name}; it is taken to be {each.default}"
        for each in bind_names(name, named)[0].parameters
        if each.kind == "str" and named.get(each.name) is Unrecorded
    ]
