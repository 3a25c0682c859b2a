"""Checks what a program passes to a public function, so that a wrong type is named where it enters."""

import functools
import inspect
import numbers
import types
import typing
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

from farm.core.errors import FarmError

Function = TypeVar("Function", bound=Callable[..., Any])


class WrongType(FarmError, TypeError):
    """A public function was given an argument of the wrong type."""


def type_checked(function: Function) -> Function:
    """Wraps a public function so that every call checks its arguments against the annotations."""
    signature = inspect.signature(function)

    @functools.cache
    def hints() -> dict[str, Any]:
        # The return type may name a module that is slow to import.
        stated = {name: hint for name, hint in function.__annotations__.items() if name != "return"}
        return typing.get_type_hints(types.SimpleNamespace(__annotations__=stated), function.__globals__)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise WrongType(f"farm.{function.__name__}: {error}") from None
        for name, value in given.items():
            if not _fits(value, hints()[name]):
                raise WrongType(f"farm.{function.__name__}: {name} cannot be {value!r:.60}")
        return function(*args, **kwargs)

    return cast(Function, checked)


def _fits(value: Any, hint: Any) -> bool:
    """Says whether a value matches a type hint.

    The check is as lenient as the functions that it guards: any iterable counts as a sequence, and any value
    counts as a bool.
    """
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (Any, bool):
        return True
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, option) for option in parts)
    if origin is Sequence:
        if isinstance(value, Collection):
            return all(_fits(item, parts[0]) for item in value)
        return isinstance(value, Iterable)
    return isinstance(value, numbers.Real if origin is float else origin)
