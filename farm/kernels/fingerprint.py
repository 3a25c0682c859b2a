"""A digest of the code behind some Python objects, so that an edit never meets a kernel built before it.

It covers the source of every module that they reach, and the bytecode and values that they hold. Values catch
what source cannot, such as a constant read from a file; bytecode, a file edited after it was imported.
"""

import ctypes
import dataclasses
import functools
import hashlib
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from farm.kernels.sources import is_farms_own, is_installed, is_library, source_digests

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_MOST_NESTING = 20


def fingerprint(*roots: object) -> str:
    walk = _Walk()
    parts = [walk.describe(roots)]
    while walk.waiting:
        parts.append(walk.describe(walk.contents(walk.waiting.popleft())))
    return _digest(repr([parts, sorted(walk.sources)]).encode())[:16]


class _Walk:
    def __init__(self) -> None:
        self.sources: set[str] = set()
        self.waiting: deque[Any] = deque()
        self._met: dict[int, tuple[int, Any]] = {}  # holds each object, lest its id be used again

    def describe(self, value: Any, depth: int = 0) -> str:
        """Data as text. Anything else gets a number, and waits for its contents to be described."""
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            return repr(value)
        if isinstance(value, torch.Tensor):
            flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            content = _digest(ctypes.string_at(flat.data_ptr(), flat.nbytes))
            return f"{value.dtype}{value.shape}{value.stride()}{content}"
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):  # a side may lack it
            return f"{value.dtype}{value.shape}{_digest(value.tobytes())}"
        if isinstance(value, CodeType):
            return self.describe((value.co_code, value.co_consts, value.co_names), depth)
        if depth < _MOST_NESTING:
            if isinstance(value, tuple | list):
                return f"[{','.join(self.describe(each, depth + 1) for each in value)}]"
            if isinstance(value, set | frozenset):
                return self.describe(sorted(value, key=repr), depth + 1)
        if id(value) not in self._met:
            self._met[id(value)] = len(self._met), value
            self.waiting.append(value)
        return f"#{self._met[id(value)][0]}"

    def contents(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, ModuleType):
            return None if self._add_source(vars(value)) else value.__name__
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, tuple | list | set | frozenset):
            return value
        return self._instance(value)

    def _add_source(self, namespace: Mapping[str, Any]) -> bool:
        """Says whether the module is the user's own, whose globals may hold values from anywhere."""
        module, file = namespace.get("__name__") or "", namespace.get("__file__")
        if is_library(module):
            return False
        if file:
            self.sources |= source_digests(module, file)
        return not is_farms_own(module) and not (file and is_installed(file) and "." in module)

    def _function(self, function: FunctionType) -> Any:
        held = [list(_cell_values(function)), function.__defaults__, function.__kwdefaults__]
        if not self._add_source(function.__globals__):
            return function.__qualname__, held
        names = list(dict.fromkeys(_names(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [each for each in (*used, *_cell_values(function)) if isinstance(each, ModuleType)]
        for module in modules:  # grows, to reach `package.module.name`
            if self._add_source(vars(module)):
                attributes = [vars(module)[name] for name in names if name in vars(module)]
                used += attributes
                modules += [
                    each for each in attributes if isinstance(each, ModuleType) and each not in modules
                ]
        return function.__code__, held, used

    def _class(self, cls: type) -> Any:
        module = sys.modules.get(cls.__module__)
        if module and not self._add_source(vars(module)):
            return cls.__qualname__
        members = [
            (name, member)
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        return cls.__qualname__, cls.__bases__, members

    def _instance(self, value: Any) -> Any:
        cls = type(value)
        if dataclasses.is_dataclass(value):
            return cls, [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        if isinstance(value, torch.nn.Module) or not is_library(cls.__module__):
            slots = [getattr(value, name, None) for name in getattr(cls, "__slots__", ())]
            return cls, getattr(value, "__dict__", None), slots
        # What decorators, properties and Triton's kernels keep the user's function under.
        wrapped = [getattr(value, name, None) for name in ("__wrapped__", "fget", "fn")]
        if functions := [each for each in wrapped if callable(each) and hasattr(each, "__name__")]:
            return cls, functions, getattr(value, "configs", None)
        return cls, _ADDRESS.sub("", str(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _cell_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that was never assigned
            yield None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
