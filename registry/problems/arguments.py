"""Converts between a function's nested arguments and results and the flat tensors that farm handles."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType
from typing import Any

from registry.tensors import Tensor

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")  # A tensor's name leaves these out, as torch's does.


@dataclass(frozen=True)
class TensorPlaceholder:
    """A TensorPlaceholder marks where the input tensor with this index goes among a function's arguments."""

    index: int


@dataclass(frozen=True)
class ObjectPlaceholder:
    """An ObjectPlaceholder stands for an object that holds tensors, such as a dataclass or an `nn.Module`."""

    cls: type
    shared: dict[str, Any]
    """The attributes without tensors, which all copies of the object share."""
    attributes: dict[str, Any]
    """The attributes that hold tensors, with placeholders in them."""


@dataclass(frozen=True)
class Template:
    """A Template holds a function's arguments, with a placeholder in the place of every tensor."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def applied(self, function: Callable[..., Any], knobs: dict[str, Any]) -> Callable[..., Any]:
        """Returns a function that takes only the tensors.

        `farm.apply` runs that function, so the common forms add almost no overhead.
        """
        positional, named = self.positional, self.named | knobs
        count = next(
            (
                at
                for at, argument in enumerate(positional)
                if not (isinstance(argument, TensorPlaceholder) and argument.index == at)
            ),
            len(positional),
        )
        rest = positional[count:]
        if _has_placeholder((rest, named)):
            return lambda *tensors: function(*_filled(positional, tensors), **_filled(named, tensors))
        return (lambda *tensors: function(*tensors, *rest, **named)) if rest or named else function


def split(made: Any, reference: Callable[..., Any]) -> tuple[Template, dict[str, Tensor]]:
    """Splits an inputs function's result into a template and tensors, named after the reference's parameters."""
    positional = () if isinstance(made, dict) else tuple(made) if isinstance(made, tuple | list) else (made,)
    tensors: dict[str, Tensor] = {}
    names = _parameter_names(reference)
    names += [f"input{at}" for at in range(len(names), len(positional))]
    template = Template(
        tuple(_take_tensors(value, name, tensors) for value, name in zip(positional, names, strict=False)),
        _take_tensors(made, "", tensors) if isinstance(made, dict) else {},
    )
    return template, tensors


def _take_tensors(value: Any, name: str, tensors: dict[str, Tensor], owners: tuple[int, ...] = ()) -> Any:
    """Moves the value's tensors into `tensors`, and returns the value with a placeholder for each.

    A tensor that is given twice is taken once. A recursive closure would form a cycle, which keeps the tensors
    for as long as garbage collection is paused.
    """
    import torch

    if isinstance(value, torch.Tensor):
        for index, earlier in enumerate(tensors.values()):
            if earlier is value:
                return TensorPlaceholder(index)
        tensors[name if name not in tensors else f"{name}#{len(tensors)}"] = value
        return TensorPlaceholder(len(tensors) - 1)
    if id(value) in owners or isinstance(value, type | ModuleType | FunctionType | MethodType):
        return value
    owners = (*owners, id(value))
    if isinstance(value, tuple | list):
        paths = [f".{field}" for field in getattr(value, "_fields", ())] or map(
            "[{}]".format, range(len(value))
        )
        items = [
            _take_tensors(item, name + path, tensors, owners) for path, item in zip(paths, value, strict=True)
        ]
        return _like(value, items) if _has_placeholder(items) else value
    members = value if isinstance(value, dict) else fields_of(value) | getattr(value, "__dict__", {})
    taken = {
        key: _take_tensors(
            item, name if key in _MODULE_TABLES else f"{name}.{key}".lstrip("."), tensors, owners
        )
        for key, item in members.items()
    }
    if not (holding := {key: item for key, item in taken.items() if _has_placeholder(item)}):
        return value
    if isinstance(value, dict):
        return taken
    shared = {key: item for key, item in taken.items() if key not in holding}
    return ObjectPlaceholder(type(value), shared, holding)


def _has_placeholder(value: Any) -> bool:
    if isinstance(value, dict | tuple | list):
        return any(map(_has_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, TensorPlaceholder | ObjectPlaceholder)


def fields_of(value: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass by name, and no fields for anything else."""
    if isinstance(value, type) or not hasattr(type(value), "__dataclass_fields__"):
        return {}
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and value of everything in nested tuples, lists, dicts and dataclasses, except for None."""
    if isinstance(value, dict) or fields_of(value):
        members = value if isinstance(value, dict) else fields_of(value)
        for key in sorted(members):
            yield from leaves(members[key], f"{name}.{key}")
    elif isinstance(value, tuple | list):
        for at, item in enumerate(value):
            yield from leaves(item, f"{name}[{at}]")
    elif value is not None:
        yield name, value


def flattened(value: Any) -> list[Any]:
    """Returns the values of `leaves` without their paths. It is faster, and Dynamo can trace it."""
    if not isinstance(value, dict) and hasattr(type(value), "__dataclass_fields__"):
        value = fields_of(value)
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in flattened(item)]
    return [] if value is None else [value]


def _filled(value: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(value, TensorPlaceholder):
        return tensors[value.index]
    if isinstance(value, ObjectPlaceholder):
        return _new_object(value.cls, value.shared | _filled(value.attributes, tensors))
    if (
        type(value) is dict
    ):  # A subclass that held tensors has become a plain dict, and any other stays as it is.
        return {key: _filled(item, tensors) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return _like(value, [_filled(item, tensors) for item in value])
    return value


def _like(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _new_object(cls: type, attributes: dict[str, Any]) -> Any:
    """This works for a frozen dataclass too, and Dynamo can trace it, which it cannot do for `copy.copy`."""
    made: Any = object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # Torch's native functions have no signature.
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
