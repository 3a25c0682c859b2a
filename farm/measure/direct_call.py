"""Calls a problem's function as its user does, so that farm's own conversions do not count as the kernel's time.

farm handles flat tensors, but a function may take keywords, lists and objects, and return a dict. Converting between
the two forms takes several microseconds, which is as long as a small kernel takes.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import Field
from functools import partial
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, NoneType, WrapperDescriptorType
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.kernels.kernel import Kernel, as_tuple
from registry.problems.arguments import fields_of
from registry.problems.calling import UsersCall, users_call_of

# Reading a result may use these members of its class.
_READING_HOOKS = ("__getattribute__", "__getattr__", "__class__", "__iter__", "__len__", "_fields")
_BUILT_IN_DESCRIPTORS = (WrapperDescriptorType, MemberDescriptorType, GetSetDescriptorType)


def called_directly(kernel: Kernel) -> Kernel:
    """Returns a `DirectKernel` if the kernel wraps a problem's function, and otherwise the kernel itself."""
    users_call = users_call_of(kernel.function) if type(kernel) is Kernel else None
    return kernel if users_call is None else DirectKernel(kernel, users_call)


class DirectKernel(Kernel):
    """A DirectKernel builds the arguments before the timer starts, and flattens the result after it stops.

    Its first call shows whether that is sound. A function that changes a list or an object among its arguments needs
    new ones for each call. A result that runs code when it is read could hide work. Such a kernel keeps both
    conversions inside its time.
    """

    has_own_memory = False

    def __init__(self, kernel: Kernel, users_call: UsersCall) -> None:
        super().__init__(kernel.function)
        self.digest, self.is_emulated = kernel.digest, kernel.is_emulated
        self._original = kernel  # The folder of its artifact is deleted when it is freed.
        self._users_call = users_call
        self._may_be_direct: bool | None = None
        self._direct_inputs: Sequence[Tensor] | None = None
        """These are the inputs of the bound call, if that call is direct."""

    def bind(self, inputs: Sequence[Tensor]) -> Callable[[], Any]:
        self._direct_inputs = inputs if self._may_be_direct else None
        if self._may_be_direct:
            return _with_arguments(self._users_call.function, *self._users_call.arguments(inputs))
        return partial(self._try_call, inputs) if self._may_be_direct is None else super().bind(inputs)

    def outputs(self, result: Any) -> tuple[Any, ...]:
        if self._direct_inputs is None:
            return as_tuple(result)
        if _may_run_code_when_read(result):
            raise Mismatch(
                f"returned a {type(result).__name__} that could compute when it is read, unlike its first result"
            )
        return as_tuple(self._users_call.outputs(result, self._direct_inputs))

    def _try_call(self, inputs: Sequence[Tensor]) -> Any:
        call = self._users_call
        arguments = positional, named = call.arguments(inputs)
        result = call.function(*positional, **named)
        is_sound = _are_unchanged(arguments, call.arguments(inputs)) and not _may_run_code_when_read(result)
        self._may_be_direct = is_sound and self._may_be_direct is not False
        return call.outputs(result, inputs)


def _with_arguments(
    function: Callable[..., Any], positional: tuple[Any, ...], named: dict[str, Any]
) -> Callable[[], Any]:
    """`partial` copies its keywords on every call, so a Python function gets them by position where it can."""
    if named and type(function) is FunctionType and "__signature__" not in vars(function):
        bound = inspect.signature(function, follow_wrapped=False).bind(*positional, **named)
        bound.apply_defaults()
        positional, named = bound.args, bound.kwargs
    return partial(function, *positional, **named)


def _are_unchanged(used: Any, new: Any) -> bool:
    """Says whether arguments that a call has used still hold the very same values as new ones."""
    if used is new:
        return True
    if type(used) is not type(new) or isinstance(new, Tensor):
        return False
    if isinstance(new, tuple | list):
        return len(used) == len(new) and all(map(_are_unchanged, used, new))
    if isinstance(new, dict):
        return list(used) == list(new) and all(map(_are_unchanged, used.values(), new.values()))
    used, new = (fields_of(value) | getattr(value, "__dict__", {}) for value in (used, new))
    return bool(new) and _are_unchanged(used, new)


def _may_run_code_when_read(value: Any) -> bool:
    cls = type(value)
    if cls in (Tensor, torch.nn.Parameter, NoneType):
        return False
    if cls is dict:
        has_plain_keys = all(type(key) in (str, int) for key in value)
        return not has_plain_keys or any(map(_may_run_code_when_read, value.values()))
    if cls in (tuple, list):
        return any(map(_may_run_code_when_read, value))
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    fields = members.get("__dataclass_fields__", ())
    for name in (*_READING_HOOKS, *fields):
        member = members.get(name)
        if hasattr(type(member), "__get__") and not isinstance(member, _BUILT_IN_DESCRIPTORS):
            return True
    if not _has_plain_names(value):
        return True
    if issubclass(cls, tuple):
        return any(map(_may_run_code_when_read, value))
    return not fields or issubclass(cls, dict | list) or _may_run_code_when_read(fields_of(value))


def _has_plain_names(value: Any) -> bool:
    """The names of a namedtuple's or a dataclass's fields are read too, so they must be of the usual types."""
    names, fields = getattr(value, "_fields", ()), getattr(value, "__dataclass_fields__", {})
    return (
        type(names) is tuple
        and type(fields) is dict
        and all(type(name) is str for name in names)
        and all(type(field) is Field and type(field.name) is str for field in fields.values())
    )
