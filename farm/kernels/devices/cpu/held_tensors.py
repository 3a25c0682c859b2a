"""Finds the weights that a kernel holds itself, such as the parameters of a KernelBench model."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor

_MOST_OBJECTS = 100_000


def held_tensors(function: Callable[..., Any]) -> list[Tensor]:
    """Returns a tensor for each CPU storage that a function can reach through its closure, globals and modules."""
    found: dict[int, Tensor] = {}
    waiting: list[Any] = [function]
    met: dict[int, Any] = {}  # The objects are kept, so that no other one gets their id.
    while waiting and len(met) < _MOST_OBJECTS:
        if id(value := waiting.pop()) in met:
            continue
        met[id(value)] = value
        if type(value) not in (Tensor, torch.nn.Parameter):
            waiting += _parts_of(value)
        elif value.is_cpu and value.layout == torch.strided and value.numel():
            found[value.untyped_storage().data_ptr()] = value
    return list(found.values())


def _parts_of(value: Any) -> Iterable[Any]:
    match value:
        case torch.nn.Module():
            return vars(value).values()
        case dict():
            return value.values()
        case list() | tuple():
            return value
        case functools.partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, getattr(value.__self__, "__dict__", None)
        case FunctionType() if not (value.__module__ or "").startswith("torch."):
            parts = [value.__defaults__, *map(value.__globals__.get, value.__code__.co_names)]
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # The variable has no value yet.
                    parts.append(cell.cell_contents)
            return parts
    return ()
