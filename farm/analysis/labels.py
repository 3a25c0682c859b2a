"""Makes short names for cases, such as `linear bf16 1x64x576 @ 1536x576`, from their commands and without torch."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from farm.core.formatting import short_command
from registry import ParseError, parse_command
from registry.catalog import commands
from registry.ops.aten.notation import literal

_MOST_PARSED = 5000
_MOST_SHAPES = 3
_PRODUCTS = re.compile(r"gemm|(aten::)?(b?mm|linear|matmul)")
_FLAG_AND_VALUE = re.compile(r"--?[A-Za-z_][\w-]*(?: (?!--?[A-Za-z_])\S+)?")
_USUAL = re.compile(r"--(dtype \S+|backward|\w+_layout row|split m|out_dtype bfloat16)|-F \d")


def labels(cases: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Returns each case's label by key.

    Where two would be alike, each gets the flags that differ, or else the start of its key.
    """
    distinct = {case["key"]: case for case in cases}
    alike = defaultdict(list)
    for case in distinct.values():
        alike[_label(case, by_shapes=len(distinct) <= _MOST_PARSED)].append(case)
    by_key = {}
    for label, group in alike.items():
        details = [_details(case["command"]) for case in group] if len(group) > 1 else [[]]
        shared = set(details[0]).intersection(*details)
        own = [" ".join([word for word in words if word not in shared][:2]) for words in details]
        for case, text in zip(group, own, strict=True):
            is_enough = len(set(own)) == len(own) and len(text) <= 24
            by_key[case["key"]] = f"{label} {text if is_enough else '#' + case['key'][:6]}".rstrip()
    return by_key


def _label(case: Mapping[str, Any], *, by_shapes: bool) -> str:
    dtype = (
        case["dtype"]
        .replace("bfloat", "bf")
        .replace("float8_", "")
        .replace("float", "f")
        .replace("_e2m1fn_x2", "")
    )
    head = [
        case["op"].removeprefix("aten::"),
        *([] if case["direction"] == "fwd" else [case["direction"]]),
        dtype,
    ]
    if shapes := _shapes(case) if by_shapes else None:
        is_product = _PRODUCTS.fullmatch(case["op"])
        texts = ["x".join(map(str, shape)) for shape in shapes[: 2 if is_product else _MOST_SHAPES]]
        return " ".join(
            [*head, (" @ " if is_product else ", ").join(texts if is_product else dict.fromkeys(texts))]
        )
    flags = [flag for flag in _details(case["command"]) if not _USUAL.fullmatch(flag)]
    return " ".join([*head, *(flag.lstrip("-").replace(" ", "=").removesuffix("=true") for flag in flags)])


def _shapes(case: Mapping[str, Any]) -> list[Any] | None:
    """Returns the shapes of the inputs, or None if finding them would need torch or a plugin."""
    command = case["command"]
    try:
        if "::" in case["op"]:
            dims = literal(shlex.split(command)[1], "dims")
            return [
                shape
                for argument in dims
                if argument
                for shape in (argument if isinstance(argument[0], list) else [argument])
            ]
        op = commands().get(short_command(command).partition(" ")[0])
        return [spec.shape for spec in parse_command(command)[0].inputs()] if op and not op.draw else None
    except (ParseError, ValueError, LookupError, TypeError):
        return None


def _details(command: str) -> list[str]:
    """Returns the parts of a command that may tell it from a similar one: its flags, or its values and strides."""
    if "::" not in command.partition(" ")[0]:
        return _FLAG_AND_VALUE.findall(command.partition(" ")[2])
    try:
        _, _, strides, values = (literal(text, "a list") for text in shlex.split(command)[1:])
    except (ParseError, ValueError):
        return []
    described = (
        value or f"strides {','.join(map(str, steps))}" for value, steps in zip_longest(values, strides)
    )
    return [text.replace(", ", ",") for text in described]
