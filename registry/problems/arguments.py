"""Converts between a function's nested arguments and results and the flat tensors that farm handles."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from registry.tensors import Tensor


@dataclass(frozen=True)
class TensorPlaceholder:
    """A TensorPlaceholder marks where the input tensor with this index goes among a function's arguments."""

    index: int


@dataclass(frozen=True)
class Template:
    """A Template holds a function's arguments, with a placeholder in the place of every tensor."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def applied(self, function: Callable[..., Any], knobs: dict[str, Any]) -> Callable[..., Any]:
        """Returns a function that takes only the tensors.

        That function is timed, so the common forms add almost no overhead.
        """
        positional, named = self.positional, self.named | knobs
        count = next(
            (at for at, argument in enumerate(positional) if not isinstance(argument, TensorPlaceholder)),
            len(positional),
        )
        rest = positional[count:]
        if any(isinstance(leaf, TensorPlaceholder) for _, leaf in leaves((rest, named))):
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


def _take_tensors(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Moves the value's tensors into `tensors`, and returns the value with a placeholder for each.

    A recursive closure would form a cycle, which keeps the tensors for as long as garbage collection is paused.
    """
    import torch

    if isinstance(value, torch.Tensor):
        tensors[name] = value
        return TensorPlaceholder(len(tensors) - 1)
    if isinstance(value, dict):
        return {key: _take_tensors(item, f"{name}.{key}".lstrip("."), tensors) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_take_tensors(item, f"{name}[{at}]", tensors) for at, item in enumerate(value))
    return value


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and value of everything in nested tuples, lists and dicts, except for None."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from leaves(value[key], f"{name}.{key}")
    elif isinstance(value, tuple | list):
        for at, item in enumerate(value):
            yield from leaves(item, f"{name}[{at}]")
    elif value is not None:
        yield name, value


def flattened(value: Any) -> list[Any]:
    """Returns the values of `leaves` without their paths. It is faster, and Dynamo can trace it."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in flattened(item)]
    return [] if value is None else [value]


def _filled(value: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(value, TensorPlaceholder):
        return tensors[value.index]
    if isinstance(value, dict):
        return {key: _filled(item, tensors) for key, item in value.items()}
    return type(value)([_filled(item, tensors) for item in value]) if type(value) in (tuple, list) else value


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
