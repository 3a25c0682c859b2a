"""The four lists in which torch.profiler and BOO describe the arguments of a call."""

import ast
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.dtypes import PROFILER_NAMES
from registry.errors import ParseError, suggestion
from registry.flags import MAX_INTEGER
from registry.tensors import MAX_ELEMENTS, MAX_RANK, Shape, TensorSpec, dense_strides

MAX_LIST_CHARACTERS = 16_384
MAX_NESTING = 3
LISTS = ("dims", "types", "strides", "concrete")

# Compilers spell C++ types differently, and the profiler passes their spelling on.
_DTYPES = {name: dtype for dtype, name in PROFILER_NAMES.items()} | {
    "short": "int16",
    "long": "int64",
    "long long": "int64",
    "__int64": "int64",
    "struct c10::Half": "float16",
    "struct c10::BFloat16": "bfloat16",
}
_UINT64 = ("long unsigned int", "unsigned long")
_NOT_TENSORS = ("", "Scalar", "ScalarList")
_WORD = re.compile(r"[A-Za-z_]{1,40}")
_NON_FINITE = ("inf", "-inf", "nan", "-nan")


class Operand(NamedTuple):
    """An Operand describes a tensor argument by its dtype, shape and strides."""

    dtype: str
    shape: Shape
    strides: Shape

    @property
    def floating(self) -> bool:
        return "float" in self.dtype

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Unrecorded:
    """This marks an argument for which the profiler wrote nothing, as it does for None, text and devices."""


def operand(dtype: str, shape: Any, strides: Any) -> Operand:
    """Checks and returns a tensor argument. Strides that no element depends on get one standard value."""
    if dtype not in PROFILER_NAMES and dtype != "uint64":
        raise ParseError(f"tensors of type {dtype} are not supported")
    for what, numbers in (("dims", shape), ("strides", strides)):
        if not isinstance(numbers, list | tuple) or not all(type(n) is int and n >= 0 for n in numbers):
            raise ParseError(f"a tensor's {what} are whole numbers, 0 or more, not {str(numbers)[:40]}")
    if len(shape) > MAX_RANK:
        raise ParseError(f"a tensor has {len(shape)} dimensions; the limit is {MAX_RANK}")
    if len(shape) != len(strides):
        raise ParseError(f"dims {list(shape)} and strides {list(strides)} differ in length")
    spec = TensorSpec("", tuple(shape), dtype, tuple(strides))
    if max(spec.elements, spec.extent, *shape, *strides) > MAX_ELEMENTS:
        raise ParseError("a tensor spans more than 2^48 elements")
    return Operand(dtype, spec.shape, _canonical_strides(spec))


def _canonical_strides(spec: TensorSpec) -> Shape:
    rank = len(spec.shape)
    # Kernels guess the memory format from all strides, so the two usual formats keep theirs.
    for order in (None, [0, *range(2, rank), 1]) if rank in (4, 5) else (None,):
        if spec.has_strides(usual := dense_strides(spec.shape, order)):
            return usual
    strides, span = list(spec.strides), 1
    for axis in reversed(range(rank)):
        if spec.shape[axis] == 1:
            strides[axis] = span
        span = max(span, spec.shape[axis] * strides[axis])
    return tuple(strides)


def literal(text: str, what: str) -> Any:
    """Evaluates a Python literal of limited size and depth. `what` names it in error messages."""
    if len(text) > MAX_LIST_CHARACTERS:
        raise ParseError(f"{what} has {len(text)} characters; the limit is {MAX_LIST_CHARACTERS}")
    depth = 0
    for bracket in re.findall(r"[][(){}]", text):
        depth += 1 if bracket in "[({" else -1
        if depth > MAX_NESTING:
            raise ParseError(f"{what} is nested more than {MAX_NESTING} deep")
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text.strip())
        repr(value)  # A number too long to print could not be quoted in a message.
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        raise ParseError(f"{what} is not a Python literal: {text[:40]!r}") from None
    return value


def read_lists(dims: Any, types: Any, strides: Any, concrete: Any) -> list[Any]:
    """Returns one value per argument: an operand, a tuple of operands, a constant, or `Unrecorded`."""
    lists = (dims, types, strides, concrete)
    for what, items in zip(LISTS, lists, strict=True):
        if not isinstance(items, list | tuple):
            raise ParseError(f"{what} is not a list with one entry per argument")
    if len({len(items) for items in lists}) > 1:
        lengths = ", ".join(f"{len(items)} {what}" for what, items in zip(LISTS, lists, strict=True))
        raise ParseError(f"each list needs one entry per argument, but there are {lengths}")
    return [_argument(*row) for row in zip(*lists, strict=True)]


def _argument(dims: Any, type_name: Any, strides: Any, concrete: Any) -> Any:
    if not isinstance(type_name, str):
        raise ParseError("each type is text in quotes, such as 'float'")
    if type_name == "TensorList":
        # The profiler records no dtype for a list, so a line may give one as its concrete value.
        dtype = _dtype(concrete) if concrete != "" else "float32"
        if not (isinstance(dims, list | tuple) and isinstance(strides, list | tuple)):
            raise ParseError("a TensorList needs a list of dims and a list of strides")
        if not dims or len(dims) != len(strides):
            raise ParseError("a TensorList lacks its tensors' dims or strides; traces omit long lists")
        return tuple(operand(dtype, *pair) for pair in zip(dims, strides, strict=True))
    if type_name not in _NOT_TENSORS:
        tensor = operand(_dtype(type_name), dims, strides)
        if concrete == "":
            return tensor
        if tensor.shape:
            raise ParseError("a tensor's concrete value is ''; its elements are generated")
    elif dims not in ([], ()) or strides not in ([], ()):
        raise ParseError(f"an argument of type {type_name!r} has [] for dims and strides")
    if concrete == "":
        if type_name:
            raise ParseError(f"a {type_name} has no concrete value")
        return Unrecorded
    return constant(concrete) if isinstance(concrete, str) else checked_constant(concrete)


def _dtype(name: Any) -> str:
    if name in _UINT64:
        return "uint64"
    if not isinstance(name, str) or name not in _DTYPES:
        name = str(name)[:40]
        hint = suggestion(name, _DTYPES)
        if name in PROFILER_NAMES:
            hint = f"; did you mean {PROFILER_NAMES[name]}?"
        raise ParseError(f"tensors of type {name} are not supported{hint}")
    return _DTYPES[name]


def constant(text: str) -> Any:
    """Returns the value of an item of the concrete list. Text may be written without quotes."""
    if text in _NON_FINITE:
        return float(text)
    if _WORD.fullmatch(text) and text not in ("None", "True", "False"):
        return text
    return checked_constant(literal(text, "a concrete value"))


def checked_constant(value: Any) -> Any:
    """Returns a constant if it is a number, a short list of numbers, a word or None.

    Raises `ParseError` otherwise.
    """

    def is_number(item: Any) -> bool:
        return isinstance(item, float) or (isinstance(item, int) and -MAX_INTEGER - 1 <= item <= MAX_INTEGER)

    if isinstance(value, list | tuple):
        if len(value) <= 2 * MAX_RANK and all(is_number(item) and math.isfinite(item) for item in value):
            return list(value)
    elif value is None or is_number(value):
        return value
    elif isinstance(value, str) and _WORD.fullmatch(value):
        return constant(value)
    raise ParseError(f"{str(value)[:40]!r} is not a number, a short list of numbers, a word or None")


def write_lists(values: Sequence[Any]) -> str:
    """Returns the four lists as shell words. No value holds a character that is special within double quotes."""
    return " ".join(f'"{list(column)}"' for column in zip(*map(_row, values), strict=True))


def _row(value: Any) -> tuple[Any, str, Any, str]:
    if isinstance(value, Operand):
        return list(value.shape), PROFILER_NAMES[value.dtype], list(value.strides), ""
    if isinstance(value, tuple):
        dims, strides = [list(tensor.shape) for tensor in value], [list(tensor.strides) for tensor in value]
        return dims, "TensorList", strides, PROFILER_NAMES[value[0].dtype]
    if value is Unrecorded:
        return [], "", [], ""
    type_name = "" if value is None else "ScalarList" if isinstance(value, list) else "Scalar"
    return [], type_name, [], str(value)


def operands_of(value: Any) -> tuple[Operand, ...]:
    """Returns the tensors in one argument."""
    return (value,) if isinstance(value, Operand) else value if isinstance(value, tuple) else ()
