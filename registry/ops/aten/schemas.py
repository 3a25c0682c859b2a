"""Which ATen overloads a line may call, and how its values bind to their parameters."""

import functools
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from registry import torch_internals
from registry.dtypes import SCALAR_TYPES
from registry.errors import ParseError, suggestion
from registry.ops.aten import families
from registry.ops.aten.families import Family
from registry.ops.aten.notation import Operand, Unrecorded, operands_of
from registry.torch_internals import schema_of

# c10's numbering, which traces use and serialised models depend on.
MEMORY_FORMATS = {0: "contiguous_format", 1: "preserve_format", 2: "channels_last", 3: "channels_last_3d"}

# The random state and ragged offsets of fused attention, which dense calls without dropout never read.
UNREAD = ("cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset")

IS_A_VIEW = "is only a view"

_NAME = re.compile(r"aten::(\w{1,80})(?:\.(\w{1,40}))?", re.ASCII)
_NUMBERED_TYPES: dict[str, Container[int]] = {
    "ScalarType": SCALAR_TYPES,
    "MemoryFormat": MEMORY_FORMATS,
    "Layout": {0: "strided"},
}
_PYTHON_TYPES: dict[str, list[type]] = {
    "int": [int],
    "float": [int, float],
    "bool": [bool],
    "number": [int, float, bool],
    "str": [str],
}
_REFUSED_TAGS = {
    "nondeterministic_seeded": "is random",
    "dynamic_output_shape": "has an output shape that depends on its inputs' values",
    "data_dependent_output": "returns a value and not a tensor",
}
_REFUSED_NAMES = {
    r"(new_)?empty.*": "returns uninitialised memory",
    r"_unsafe_view|unsafe_(split|chunk).*": IS_A_VIEW,
    r"(new_)?(zeros|ones|full)(_like)?|fill|zero|copy": "only fills or copies into memory",
    r"nextafter|frexp": "works on the bits of one format, so float64 is no reference for it",
    r".*(index|scatter|unpool|embedding_bag).*|take.*|put": "takes indices that farm cannot generate validly",
}


@dataclass(frozen=True)
class Parameter:
    """A Parameter describes one argument in the schema of an overload."""

    name: str
    type: str
    """The schema's type without `Optional`, such as `Tensor`, `List[int]`, `number` or `ScalarType`."""
    optional: bool
    required: bool
    default: Any
    length: int | None
    """The length to which a single number is repeated."""
    keyword_only: bool


@dataclass(frozen=True)
class Overload:
    """An Overload is one form of an ATen op that farm can run."""

    function: Any
    name: str
    """The op's name without `aten::`."""
    parameters: tuple[Parameter, ...]
    family: Family


def split_name(op: str) -> tuple[str, str | None]:
    """Splits `aten::add.Tensor` into the op's name and the overload's name, which may be None."""
    if not (match := _NAME.fullmatch(op)):
        raise ParseError(f"{op[:40]!r} is not an op's name, such as aten::mm")
    return match[1], match[2]


def dispatched(name: str) -> list[Any]:
    """Returns an op's overloads in the dispatcher. TorchScript's builtins, such as aten::save, have none."""
    import torch

    schemas = torch_internals.schemas_named(f"aten::{name}")
    return [
        getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
        for schema in schemas
        if torch_internals.is_dispatched(f"aten::{name}.{schema.overload_name}".rstrip("."))
    ]


def _overload_name(function: Any) -> str:
    return schema_of(function).overload_name or "default"


def _parameter(argument: Any) -> Parameter:
    type_name = str(argument.real_type).replace("SymInt", "int").replace("SymBool", "bool")
    optional = type_name.startswith("Optional[") or argument.name in (*UNREAD, "attn_bias")
    type_name = type_name[9:-1] if type_name.startswith("Optional[") else type_name
    required = not (optional or argument.has_default_value())
    default = argument.default_value
    return Parameter(argument.name, type_name, optional, required, default, argument.N, argument.kwarg_only)


@functools.lru_cache(maxsize=4096)
def overloads(name: str) -> tuple[Overload, ...]:
    """Returns the overloads that a line may call, in an order that no torch version changes."""
    functions = dispatched(name)
    if not functions:
        known = {
            qualified[6:].partition(".")[0]
            for qualified in torch_internals.all_op_names()
            if "aten::" in qualified
        }
        raise ParseError(f"aten::{name} is not a tensor op{suggestion(name, known)}")
    functions.sort(key=_order)
    verdicts = [_family_or_refusal(name, function) for function in functions]
    allowed = tuple(
        Overload(function, name, tuple(map(_parameter, schema_of(function).arguments)), verdict)
        for function, verdict in zip(functions, verdicts, strict=True)
        if isinstance(verdict, Family)
    )
    if not allowed:
        raise ParseError(f"aten::{name} {verdicts[0]}")
    return allowed


def _order(function: Any) -> tuple[bool, int, str]:
    return schema_of(function).is_mutable, len(schema_of(function).arguments), _overload_name(function)


def _family_or_refusal(name: str, function: Any) -> Family | str:
    """An op is allowed if it is a pure function of tensors: elementwise, a reduction or in a known family."""
    schema, tags = schema_of(function), {tag.name for tag in function.tags}
    family = families.listed_family(name)
    if family in (families.ATTENTION, families.ATTENTION_BACKWARD):
        tags.discard("nondeterministic_seeded")  # Only dropout is random, and it is refused by its value.
    for tag, cause in _REFUSED_TAGS.items():
        if tag in tags:
            return cause
    if schema.is_mutable:
        return "changes its arguments" + (f"; use aten::{name[:-1]}" if name.endswith("_") else "")
    if any(argument.alias_info for argument in (*schema.arguments, *schema.returns)):
        return IS_A_VIEW
    if not schema.returns or str(schema.returns[0].type) != "Tensor":
        return "does not return a tensor"
    if family:
        return family
    for pattern, cause in _REFUSED_NAMES.items():
        if re.fullmatch(pattern, name):
            return cause
    if not any("Tensor" in str(argument.type) for argument in schema.arguments):
        return "takes no tensor"
    siblings = {tag.name for sibling in dispatched(name) for tag in sibling.tags}
    for group in (tags, siblings):  # Torch leaves some overloads of a tagged op untagged.
        if "reduction" in group:
            return families.REDUCTION
        if "pointwise" in group:
            return families.ELEMENTWISE
    return "is not among the ops for which farm can generate valid inputs"


def bind_positions(op: str, values: Sequence[Any]) -> dict[str, Any]:
    """Returns the values by parameter name, for the overload that they fit. Trailing defaults may be left out."""
    name, chosen = split_name(op)
    candidates = [
        overload for overload in overloads(name) if chosen in (None, _overload_name(overload.function))
    ]
    if not candidates:
        raise ParseError(f"aten::{name} has no functional overload named {chosen}")
    problems = []
    for overload in sorted(candidates, key=lambda candidate: _distance(candidate, len(values))):
        if len(values) > len(overload.parameters):
            problem = f"takes at most {len(overload.parameters)} arguments, not {len(values)}"
        else:
            named = {
                parameter.name: value for parameter, value in zip(overload.parameters, values, strict=False)
            }
            if not (problem := _mismatch(overload, named)):
                return named
        problems.append(f"aten::{name} {problem}; its form is {schema_of(overload.function)}")
    raise ParseError(problems[0])


def _distance(overload: Overload, count: int) -> tuple[bool, int, int]:
    # A `number` takes anything, so overloads with stricter types are asked first.
    loose = sum(parameter.type == "number" for parameter in overload.parameters)
    return len(overload.parameters) < count, abs(len(overload.parameters) - count), loose


def bind_names(name: str, named: Mapping[str, Any]) -> tuple[Overload, dict[str, Any]]:
    """Returns the first overload that takes these arguments, and all its arguments in their canonical form."""
    problems = []
    for overload in overloads(name):
        if not (problem := _mismatch(overload, named)):
            return overload, canonical(overload, named)
        problems.append(problem)
    raise ParseError(f"aten::{name} {problems[0]}")


def _mismatch(overload: Overload, named: Mapping[str, Any]) -> str:
    if unknown := named.keys() - {parameter.name for parameter in overload.parameters}:
        return f"has no argument {min(unknown)}"
    for parameter in overload.parameters:
        value = named.get(parameter.name, Unrecorded)
        if value is Unrecorded or value is None:
            if parameter.required or (value is None and not parameter.optional):
                return f"needs a value for {parameter.name}"
        elif not _fits(parameter, value):
            return f"needs {parameter.name} to be of type {parameter.type}"
    return ""


def _fits(parameter: Parameter, value: Any) -> bool:
    type_name = parameter.type
    if type_name in ("Tensor", "List[Tensor]"):
        return type(value) is (Operand if type_name == "Tensor" else tuple)
    if type_name in _NUMBERED_TYPES:
        return type(value) is int and value in _NUMBERED_TYPES[type_name]
    items = [value]
    if type_name.startswith("List["):
        if not isinstance(value, list) and not parameter.length:
            return False
        type_name, items = type_name[5:-1], value if isinstance(value, list) else items
    return all(type(item) in _PYTHON_TYPES.get(type_name, ()) for item in items)


def canonical(overload: Overload, named: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every argument, defaults included, in the one spelling that keys use."""
    tensors = [
        operand for parameter in overload.parameters for operand in operands_of(named.get(parameter.name))
    ]
    arguments = {}
    for parameter in overload.parameters:
        value = named.get(parameter.name, Unrecorded)
        value = parameter.default if value is Unrecorded else value
        arguments[parameter.name] = respelled(overload, parameter, value, tensors)
    return arguments


def respelled(overload: Overload, parameter: Parameter, value: Any, tensors: Sequence[Operand]) -> Any:
    """Returns one argument in the spelling that keys use."""
    type_name = parameter.type
    if value is None or type_name == "Layout" or parameter.name == "pin_memory":
        return None
    if parameter.name in UNREAD and isinstance(value, Operand):
        return value._replace(dtype="int64") if value.elements else None
    if parameter.name.startswith("save_") and isinstance(value, Operand) and not value.elements:
        return None  # Batch norm saves no statistics in evaluation mode.
    if parameter.name == "non_blocking":
        return False
    if type_name == "MemoryFormat" and MEMORY_FORMATS[value] == "preserve_format":
        return None
    if type_name == "float":
        return value + 0.0
    if type_name == "number" and all(tensor.floating or tensor.dtype == "bool" for tensor in tensors):
        whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        return int(value) if whole and tensors and tensors[0].floating else value
    if type_name in ("List[int]", "List[float]", "List[bool]"):
        value = value if isinstance(value, list) else [value]
        value = value * parameter.length if len(value) == 1 and parameter.length else value
        value = [float(item) for item in value] if type_name == "List[float]" else value
    if parameter.name == "dim" and tensors and overload.name not in ("stack", "cosine_similarity"):
        rank = len(tensors[0].shape)

        def from_front(dim: int) -> int:
            return dim + rank if -rank <= dim < 0 else dim

        return sorted(map(from_front, value)) if isinstance(value, list) else from_front(value)
    return value
