"""Reads TritonBench's lists, in which a line names an operator and the next lines give its calls and counts."""

import ast
import re
import warnings
from typing import Any

from farm.inputs.commands.prefixes import read_count
from farm.inputs.readers._base import Hit, Reader, entry_of
from registry import ParseError
from registry.dtypes import SCALAR_TYPES
from registry.ops.aten.calls import MEMORY_AND_TYPE_CODES, map_call
from registry.ops.aten.notation import Operand, checked_constant, operand
from registry.ops.aten.schemas import IS_A_VIEW, dispatched
from registry.tensors import dense_strides
from registry.torch_internals import schema_of

_OPERATOR = re.compile(r"\s*Operator: aten\.(\w+)\.(\w+)")
_CALL = re.compile(r"\s*cnt: (\S+), (.*)")
_DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "b8": "bool",
    "u8": "uint8",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
_CODES = {name: code for code, name in SCALAR_TYPES.items()}


class _Calls(Reader):
    """This reader maps each `cnt:` line to cases of the operator that was named last."""

    start = r"\s*cnt: \d"
    _operator: tuple[str, ...] = ()

    def note(self, text: str) -> None:
        if text.lstrip().startswith("Operator: "):
            self._operator = named.groups() if (named := _OPERATOR.match(text)) else ()

    def read(self, text: str) -> list[Hit]:
        if not (call := _CALL.match(text)) or not call[2].startswith("(("):
            return []
        with entry_of("operator inputs"):
            if not self._operator:
                raise ParseError("no line such as `Operator: aten.mm.default` comes before it")
            name, overload = self._operator
            try:
                mapped = map_call(f"aten::{name}", _arguments(name, overload, call[2]))
            except ParseError as error:
                if IS_A_VIEW not in str(error):
                    raise
                return [Hit((), warnings=["views compute nothing, and are left out"])]
            return [Hit((), read_count(call[1]), cases=mapped.cases, warnings=mapped.notes)]


def _arguments(name: str, overload: str, text: str) -> list[Any]:
    """Returns the arguments of a call in the order of the op's schema, with defaults filled in."""
    schemas = {schema_of(op).overload_name or "default": schema_of(op) for op in dispatched(name)}
    # Lists from torch 1.13 name overloads that have since been merged.
    if overload == "SymInt":
        overload = "dim_IntList" if name == "sum" else "default"
    if overload not in schemas:
        raise ParseError(f"this torch has no aten.{name}.{overload}")
    try:
        with warnings.catch_warnings(action="ignore"):
            positional, named = ast.parse(text, mode="eval").body.elts  # type: ignore[attr-defined]
        parameters = schemas[overload].arguments
        given = dict(
            zip((parameter.name for parameter in parameters), map(_value, positional.elts), strict=False)
        )
        given |= {key.value: _value(value) for key, value in zip(named.keys, named.values, strict=True)}
    except ParseError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError, IndexError, RecursionError, MemoryError):
        raise ParseError("the call is not ((arguments), {keywords}); is the line cut short?") from None

    def plain(parameter: Any) -> Any:
        value = given.get(parameter.name, parameter.default_value)
        if str(parameter.type) == "Tensor" and type(value) in (int, float):
            # A trace shows a number in place of a tensor in the same way.
            return Operand("int64" if type(value) is int else "float64", (), ())
        return None if parameter.name == "device" else value

    return list(map(plain, parameters))


def _value(node: Any) -> Any:
    """Evaluates one argument. A tensor is written as `T(shape, dtype)`, perhaps with strides."""
    if isinstance(node, ast.Call):
        if node.func.id != "T":  # type: ignore[attr-defined]
            raise ParseError("sparse tensors are not supported")
        dtype: Any = node.args[1]
        shape, strides = (
            ast.literal_eval(node.args[0]),
            [keyword.value for keyword in node.keywords] + node.args[2:],
        )
        return operand(
            _dtype(dtype.id), shape, ast.literal_eval(strides[0]) if strides else dense_strides(shape)
        )
    if isinstance(node, ast.List | ast.Tuple) and any(isinstance(element, ast.Call) for element in node.elts):
        if not all(isinstance(element, ast.Call) for element in node.elts):
            raise ParseError("a list that mixes tensors with other values is not supported")
        return tuple(map(_value, node.elts))
    if isinstance(node, ast.Attribute):
        return MEMORY_AND_TYPE_CODES[ast.unparse(node)]
    if (text := ast.unparse(node)) in ("inf", "-inf", "nan"):
        return float(text)
    if isinstance(node, ast.Name):
        return _CODES[_dtype(node.id)]
    value = ast.literal_eval(node)
    return None if isinstance(value, str) and value.startswith(("cuda", "cpu")) else checked_constant(value)


def _dtype(name: str) -> str:
    if name not in _DTYPES:
        raise ParseError(f"the type {name[:40]} is not supported")
    return _DTYPES[name]


READER = _Calls
