"""A function's arguments and results, which may be nested, as the flat tensors that farm handles."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from registry.tensors import Tensor


@dataclass(frozen=True)
class Slot:
    """Stands for the input tensor at this position."""

    index: int


@dataclass(frozen=True)
class Template:
    positional: tuple[Any, ...]
    named: dict[str, Any]

    def applied(self, function: Callable[..., Any], knobs: dict[str, Any]) -> Callable[..., Any]:
        """A function of the tensors alone. It is timed, so the usual forms add next to nothing."""
        positional, named = self.positional, self.named | knobs
        count = next(
            (at for at, each in enumerate(positional) if not isinstance(each, Slot)), len(positional)
        )
        rest = positional[count:]
        if any(isinstance(each, Slot) for _, each in leaves((rest, named))):
            return lambda *tensors: function(*_filled(positional, tensors), **_filled(named, tensors))
        return (lambda *tensors: function(*tensors, *rest, **named)) if rest or named else function


def split(made: Any, reference: Callable[..., Any]) -> tuple[Template, dict[str, Tensor]]:
    """What an inputs function returned: the tensors, named after the reference's parameters, and all else."""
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
        return Slot(len(tensors) - 1)
    if isinstance(value, dict):
        return {key: _take_tensors(item, f"{name}.{key}".lstrip("."), tensors) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_take_tensors(item, f"{name}[{at}]", tensors) for at, item in enumerate(value))
    return value


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything in nested tuples, lists and dicts but None, each with its path."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from leaves(value[key], f"{name}.{key}")
    elif isinstance(value, tuple | list):
        for at, each in enumerate(value):
            yield from leaves(each, f"{name}[{at}]")
    elif value is not None:
        yield name, value


def flattened(value: Any) -> list[Any]:
    """`leaves` without the paths, quickly, and in a form that Dynamo traces."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, (tuple, list)):
        return [leaf for each in value for leaf in flattened(each)]
    return [] if value is None else [value]


def _filled(value: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(value, Slot):
        return tensors[value.index]
    if isinstance(value, dict):
        return {key: _filled(each, tensors) for key, each in value.items()}
    return type(value)([_filled(each, tensors) for each in value]) if type(value) in (tuple, list) else value


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # one of torch's own
        return []
    return [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
