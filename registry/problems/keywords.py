"""Turns the keywords of an inputs function into a command's flags, and back."""

import inspect
import re
import shlex
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

from registry.dtypes import DTYPES
from registry.errors import ParseError, RegistryError, suggestion
from registry.flags import OPTIONAL, Flag, integer, real

BACKWARD, DEVICE = "backward", "device"
REQUIRED: Any = inspect.Parameter.empty

_SHORT_DTYPES = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "bfp16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    **{name.removeprefix("float8_"): name for name in DTYPES if name.startswith("float8_")},
    "e4m3": "float8_e4m3fn",
    "fp4": "float4_e2m1fn_x2",
    "e2m1": "float4_e2m1fn_x2",
}
_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class DtypeReader:
    """A DtypeReader reads a dtype flag. The flag holds the name, and the inputs function gets torch's dtype."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __call__(self, text: str) -> str:
        name = text.lower().removeprefix("torch.")
        if (name := _SHORT_DTYPES.get(name, name)) not in (self._names or DTYPES):
            listed = ", ".join(self._names) or "torch's dtypes, such as bfloat16"
            raise ParseError(f"expected one of {listed}{suggestion(name, self._names or DTYPES)}")
        return name


def truth(text: str) -> bool:
    """Reads a boolean from 1, 0, true, false, yes or no."""
    if text.lower() not in _TRUTHS:
        raise ParseError("expected true or false")
    return _TRUTHS[text.lower()]


def integers(text: str) -> tuple[int, ...]:
    """Reads whole numbers that are separated by commas or by `x`, such as `8x128`."""
    return tuple(
        integer(part.strip()) for part in re.split("[,x]", text.strip("()[],")) if text.strip("()[]")
    )


def _read_untyped(text: str) -> Any:
    for convert in (integer, real) if "." not in text else (real,):
        try:
            return convert(text)
        except ParseError:
            pass
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


_BY_TYPE: dict[Any, Callable[[str], Any]] = {
    bool: truth,
    int: integer,
    float: real,
    str: str,
    tuple: integers,
    list: integers,
}


def flags_of(inputs: Callable[..., Any], problem: str) -> list[Flag]:
    """Returns a flag for every keyword. The annotation, or else the default, decides how its value is read."""
    flags = []
    for name, parameter in inspect.signature(inputs).parameters.items():
        if name == BACKWARD:
            raise RegistryError(f"problem {problem}: --{BACKWARD} is farm's own flag; rename that keyword")
        if name != DEVICE and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            flags.append(keyword_flag(name, _plain(parameter.default), _reader(parameter, problem)))
    return flags


def keyword_flag(name: str, default: Any, convert: Callable[[str], Any]) -> Flag:
    """Returns the flag for one keyword. A one-letter name is also a short flag, and a boolean needs no value."""
    return Flag(name if len(name) == 1 else "", name, default, convert, OPTIONAL if convert is truth else 1)


def _reader(parameter: inspect.Parameter, problem: str) -> Callable[[str], Any]:
    annotation, default = parameter.annotation, parameter.default
    kind, details = typing.get_origin(annotation), typing.get_args(annotation)
    if kind is typing.Annotated and callable(details[1]):
        return details[1]
    if kind is typing.Literal:
        return lambda text: _read_choice(text, details)
    if _is_dtype(default) or (parameter.name.endswith("dtype") and default in (None, REQUIRED)):
        return DtypeReader()
    if default is None or default is REQUIRED:
        return _BY_TYPE.get(kind or annotation, _read_untyped)
    if annotation in (float, "float"):
        return real
    if isinstance(default, tuple | list) and all(type(item) is int for item in default):
        return integers
    if type(default) not in (bool, int, float, str):
        raise RegistryError(
            f"problem {problem}: the keyword {parameter.name} cannot be a flag; "
            "its default must be a number, text, a bool, a dtype or a tuple of whole numbers"
        )
    return _BY_TYPE[type(default)]


def _read_choice(text: str, choices: tuple[Any, ...]) -> Any:
    spelled = {str(choice).lower(): choice for choice in choices}
    if text.lower() not in spelled:
        raise ParseError(f"expected one of {', '.join(map(str, choices))}")
    return spelled[text.lower()]


def _is_dtype(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].dtype)


def _plain(value: Any) -> Any:
    if _is_dtype(value):
        return str(value).removeprefix("torch.")
    return tuple(value) if isinstance(value, list) else value


def as_keywords(flags: list[Flag], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords for the inputs function, with dtype names replaced by torch's dtypes."""
    import torch

    dtypes = {flag.name for flag in flags if isinstance(flag.convert, DtypeReader)}
    return {
        name: getattr(torch, value) if name in dtypes and value else value for name, value in values.items()
    }


def spelled(name: str, value: Any) -> str:
    """Returns a flag and its value as they are written on a command line."""
    if isinstance(value, tuple):
        value = "x".join(map(str, value)) or "()"
    text = str(value).lower() if value is None or isinstance(value, bool) else shlex.quote(str(value))
    return f"{'-' if len(name) == 1 else '--'}{name} {text}"
