"""Computes a digest of the code behind Python objects, so that edited code never gets an older cached kernel.

The digest covers the source of every module that the objects reach, and the bytecode and values that they
hold. Values catch what source cannot, such as a constant read from a file. Bytecode catches a file that was
edited after it was imported.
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

from farm.core.code_owners import is_farms_own, is_installed
from farm.host.node_paths import as_on_coordinator
from farm.kernels.sources import is_library, source_digests
from registry.problems.syntax import names_used_by

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_MOST_NESTING = 20


def fingerprint(*roots: object) -> str:
    """Returns a short digest of the objects and of all the code that they reach."""
    walk = _Walk()
    parts = [walk.describe(roots)]
    while walk.waiting:
        parts.append(walk.describe(walk.contents(walk.waiting.popleft())))
    # A plugin may hold its own path, and a node has it in a copy.
    return _digest(as_on_coordinator(repr([parts, sorted(walk.sources)])).encode())[:16]


class _Walk:
    """A walk visits every object that the roots reach, once."""

    def __init__(self) -> None:
        self.sources: set[str] = set()
        self.waiting: deque[Any] = deque()
        self._visited: dict[
            int, tuple[int, Any]
        ] = {}  # This keeps each object alive, so its id is not reused.

    def describe(self, value: Any, depth: int = 0) -> str:
        """Returns plain data as text.

        Any other object gets a number, and is queued so that its contents are described later.
        """
        if isinstance(value, bool | int | float | complex | str | bytes | None):
            return repr(value)
        if isinstance(value, torch.Tensor):
            flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
            content = _digest(ctypes.string_at(flat.data_ptr(), flat.nbytes))
            return f"{value.dtype}{value.shape}{value.stride()}{content}"
        if (numpy := sys.modules.get("numpy")) and isinstance(
            value, numpy.ndarray
        ):  # A pair's side may lack NumPy.
            return f"{value.dtype}{value.shape}{_digest(value.tobytes())}"
        if isinstance(value, CodeType):
            return self.describe((value.co_code, value.co_consts, value.co_names), depth)
        if depth < _MOST_NESTING:
            if isinstance(value, tuple | list):
                return f"[{','.join(self.describe(item, depth + 1) for item in value)}]"
            if isinstance(value, set | frozenset):
                return self.describe(sorted(value, key=repr), depth + 1)
        if id(value) not in self._visited:
            self._visited[id(value)] = len(self._visited), value
            self.waiting.append(value)
        return f"#{self._visited[id(value)][0]}"

    def contents(self, value: Any) -> Any:
        """Returns the values inside an object that can affect a kernel."""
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
        names = list(dict.fromkeys(names_used_by(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [
            candidate for candidate in (*used, *_cell_values(function)) if isinstance(candidate, ModuleType)
        ]
        for module in modules:  # The list grows in the loop, to reach `package.module.name`.
            if self._add_source(vars(module)):
                attributes = [vars(module)[name] for name in names if name in vars(module)]
                used += attributes
                modules += [
                    attribute
                    for attribute in attributes
                    if isinstance(attribute, ModuleType) and attribute not in modules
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
        # Decorators, properties and Triton's kernels keep the user's function in these attributes.
        wrapped = [getattr(value, name, None) for name in ("__wrapped__", "fget", "fn")]
        if functions := [inner for inner in wrapped if callable(inner) and hasattr(inner, "__name__")]:
            return cls, functions, getattr(value, "configs", None)
        return cls, _ADDRESS.sub("", str(value))


def _cell_values(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable was never assigned.
            yield None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
