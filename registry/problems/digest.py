"""Computes a digest of what some functions compute, for use in a problem's keys.

Unlike the cache's fingerprint, it must be the same on every machine and Python, and must survive an edit to
a comment or to a kernel in the same file. So it covers syntax trees, and only what the functions reach.
"""

import ast
import ctypes
import functools
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = {"torch", "numpy", "triton", "registry", *sys.stdlib_module_names}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def digest(*values: Any) -> str:
    """Returns a digest of the values. For a function it covers the code and everything that the code refers to."""
    return hashlib.sha256(repr(_describe(values, {})).encode()).hexdigest()[:16]


def source_digest(source: str) -> str:
    """Returns a digest of Python source that ignores its comments, docstrings and annotations."""
    return digest(_outline(ast.parse(source)))


def _describe(value: Any, met: dict[int, Any]) -> Any:
    if isinstance(value, bool | int | float | complex | str | bytes | None):
        return value
    if isinstance(value, tuple | list):
        return [_describe(item, met) for item in value]
    if id(value) in met:
        return "..."
    met[id(value)] = value
    if isinstance(value, dict):
        return _describe(list(value.items()), met)
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(item, met)) for item in value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous()
        return str(flat.dtype), list(flat.shape), digest(ctypes.string_at(flat.data_ptr(), flat.nbytes))
    if hasattr(value, "tobytes") and not isinstance(value, type):
        return digest(value.tobytes())
    return _describe(_contents(value), met)


def _contents(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, ModuleType):
        return value.__name__ if _is_library(value.__name__) else None
    if callable(value) and (inner := getattr(value, "__wrapped__", None)):
        return inner
    if isinstance(value, FunctionType):
        return value.__qualname__ if _is_library(value.__module__) else _function(value)
    if isinstance(value, type):
        members = [
            member
            for member in vars(value).items()
            if member[0] in ("__init__", "__call__") or member[0][:2] != "__"
        ]
        return value.__qualname__ if _is_library(value.__module__) else (value.__bases__, members)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.nn.Module):
        own = {name: attribute for name, attribute in vars(value).items() if not name.startswith("_")}
        return type(value), own, dict(value.named_children()), value.state_dict()
    if _is_library(type(value).__module__):
        return getattr(value, "__name__", None) or (str(value) if " at 0x" not in str(value) else type(value))
    return type(value), getattr(value, "__dict__", None)


def _function(function: FunctionType) -> Any:
    code, namespace = function.__code__, function.__globals__
    names = sorted(set(_names(code)))
    used = {name: namespace[name] for name in names if name in namespace}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    used |= {name: cell.cell_contents for name, cell in cells}
    for owner in [
        target for target in used.values() if inspect.ismodule(target) and not _is_library(target.__name__)
    ]:
        used |= {f".{name}": vars(owner)[name] for name in names if name in vars(owner)}
    trees = _definitions("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno)
    body = [_outline([tree.args, tree.body]) for tree in trees] if trees else code.co_code
    return body, used, function.__defaults__, function.__kwdefaults__


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> dict[int, list[Any]]:
    """Returns the function definitions by their first line, which is that of a decorator if there is one."""
    found: dict[int, list[Any]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _DEFINITIONS):
            first: Any = (getattr(node, "decorator_list", None) or [node])[0]
            found.setdefault(first.lineno, []).append(node)
    return found


def _outline(node: Any) -> Any:
    """Returns a syntax tree as nested lists, without docstrings and annotations.

    Empty fields are left out too, because every new Python adds some.
    """
    if isinstance(node, list):
        return [_outline(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [
        field for field in ast.iter_fields(node) if field[0] not in ("annotation", "returns", "ctx", "kind")
    ]
    return [
        type(node).__name__,
        *([name, _outline(value)] for name, value in fields if value not in (None, [])),
    ]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES
