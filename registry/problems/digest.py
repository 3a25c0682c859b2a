"""Computes a digest of what some functions compute, for use in a problem's keys.

Unlike the cache's fingerprint, it must be the same on every machine and Python, and must survive an edit to
a comment or to a kernel in the same file. So it covers syntax trees, and only what the functions reach.

Stored results are found by the digest, so whatever is added here must leave that of other functions as it is.
"""

import ast
import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from registry.problems.op_kernels import kernels_of, ops_named_in
from registry.problems.syntax import definitions_by_line, names_used_by, outline

_LIBRARIES = {"torch", "numpy", "triton", "registry", *sys.stdlib_module_names}
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


def digest(*values: Any) -> str:
    """Returns a digest of the values. For a function it covers the code and everything that the code refers to."""
    return hashlib.sha256(repr(_describe(values, {})).encode()).hexdigest()[:16]


def source_digest(source: str) -> str:
    """Returns a digest of Python source that ignores its comments, docstrings and annotations."""
    return digest(outline(ast.parse(source)))


def program_digest(source: str) -> str:
    """Returns a digest of the source, and of the user's modules and ops that it imports or calls.

    For source that uses none, it equals `source_digest`.
    """
    trees, modules = [ast.parse(source)], list[ModuleType]()
    packages: list[str | None] = [None]
    for tree, package in zip(trees, packages, strict=True):  # Both lists grow in the loop.
        for module in _imported_inside([tree], {"__package__": package}):
            if module not in modules and module.__name__.partition(".")[0] != "farm":
                modules.append(module)
                file = getattr(module, "__file__", None) or ""
                trees.append(ast.parse("".join(linecache.getlines(file)) if file.endswith(".py") else ""))
                packages.append(module.__package__)
    kernels = _op_kernels(trees, {}, [])
    return digest(outline(trees), kernels) if modules or kernels else source_digest(source)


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
    if hasattr(type(value), "tobytes"):
        return digest(value.tobytes())
    return _describe(_contents(value, met), met)


def _contents(value: Any, met: dict[int, Any]) -> Any:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, ModuleType):
        return _module(value, met)
    is_own_function = isinstance(value, FunctionType) and _is_own(value.__globals__)
    if callable(value) and (inner := getattr(value, "__wrapped__", None)):
        if is_own_function:  # A decorator's own code counts too.
            return _function(value, met), inner
        if _is_own_class(type(value)):
            return type(value), {name: item for name, item in vars(value).items() if name[:2] != "__"}, inner
        return (inner, casts) if (casts := _autocasts(value)) else inner
    if isinstance(value, FunctionType):
        return value.__qualname__ if _is_library(value.__module__) else _function(value, met)
    if isinstance(value, type):
        members = [
            (name, member)
            for name, member in vars(value).items()
            if name in ("__init__", "__call__") or name[:2] != "__" or _is_written_by_user(member)
        ]
        return value.__qualname__ if _is_library(value.__module__) else (value.__bases__, members)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.nn.Module):
        torchs = vars(torch.nn.Module())
        own = {
            name: attribute
            for name, attribute in vars(value).items()
            if not name.startswith("_")
            or (name not in torchs and _is_own_class(type(value)))
            or (name in ("_forward_hooks", "_forward_pre_hooks") and attribute)
        }
        own |= {name: list(own[name].values()) for name in own if name.endswith("_hooks") and name in torchs}
        state = value.state_dict()
        state |= {name: buffer for name, buffer in value.named_buffers(recurse=False) if name not in state}
        return type(value), own, dict(value.named_children()), state
    if _is_library(type(value).__module__):
        return _library_object(value)
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return type(value), getattr(value, "__dict__", None), *slots


def _library_object(value: Any) -> Any:
    if isinstance(value, SimpleNamespace) and any(map(callable, vars(value).values())):
        return vars(value)
    if type(value).__name__ == "ScriptFunction":
        return value.code
    # Class methods, properties, Triton's kernels and custom ops keep the user's function in these attributes.
    held = (getattr(value, name, None) for name in ("__func__", "fget", "func", "fn", "_init_fn"))
    if functions := list(filter(_is_written_by_user, held)):
        return functions
    return getattr(value, "__name__", None) or (str(value) if " at 0x" not in str(value) else type(value))


def _autocasts(wrapper: Any) -> list[Any]:
    """Returns the settings of `torch.autocast`, if that is the decorator that made the wrapper."""
    held = _cells(wrapper).values() if isinstance(wrapper, FunctionType) else ()
    return [(cast.device, cast.fast_dtype) for cast in held if type(cast).__name__ == "autocast"]


def _module(module: ModuleType, met: dict[int, Any]) -> Any:
    """A module that is passed around as a value could be asked for anything, so all of its code counts."""
    if _is_library(module.__name__):
        return module.__name__
    if -id(module) in met or not _is_own(vars(module)):
        return None
    source = "".join(linecache.getlines(getattr(module, "__file__", None) or ""))
    return source_digest(source), [item for item in vars(module).values() if _is_written_by_user(item)]


def _function(function: FunctionType, met: dict[int, Any]) -> Any:
    code, namespace = function.__code__, function.__globals__
    names = sorted(set(names_used_by(code)))
    used = {name: namespace[name] for name in names if name in namespace} | _cells(function)
    trees = definitions_by_line("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno)
    if trees and _is_own(namespace):
        used |= {f"import {module.__name__}": module for module in _imported_inside(trees, namespace)}
    owners = [
        target for target in used.values() if inspect.ismodule(target) and not _is_library(target.__name__)
    ]
    for owner in owners:
        used |= {f".{name}": vars(owner)[name] for name in names if name in vars(owner)}
    for owner in owners:  # The list grows in the loop, to reach `package.module.name`.
        for name in [name for name in names if name in vars(owner)]:
            attribute = vars(owner)[name]
            met[-id(owner)] = owner  # This marks a module of which only the named attributes count.
            if f".{name}" not in used or used[f".{name}"] is not attribute:
                used[f"{owner.__name__}.{name}"] = attribute
            if inspect.ismodule(attribute) and _is_own(vars(attribute)) and attribute not in owners:
                owners.append(attribute)
    if _is_own(namespace):
        around = [*namespace.values(), *used.values()]
        modules = dict.fromkeys(item for item in around if inspect.ismodule(item) and _is_own(vars(item)))
        used |= _op_kernels(trees or [], used, [namespace, *map(vars, modules)])
    body = [outline([tree.args, tree.body]) for tree in trees] if trees else code.co_code
    return body, used, function.__defaults__, function.__kwdefaults__


def _op_kernels(trees: list[Any], used: dict[str, Any], namespaces: list[Any]) -> dict[str, Any]:
    """Returns the user's code behind each op that the trees call, unless `used` already leads to it."""
    known = [vars(value).get("_init_fn") for value in used.values() if type(value).__name__ == "CustomOpDef"]
    found = {
        op: [
            outline(kernel) if isinstance(kernel, ast.AST) else kernel
            for kernel in kernels_of(op, namespaces)
            if isinstance(kernel, ast.AST) or (_is_written_by_user(kernel) and kernel not in known)
        ]
        for op in ops_named_in(trees, used)
    }
    return {op: kernels for op, kernels in found.items() if kernels}


def _cells(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable was never assigned.
            values[name] = cell.cell_contents
    return values


def _imported_inside(trees: list[Any], namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Imports and yields the user's modules that a function imports when it runs."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            names = [base, *(f"{base}{'.' if node.module else ''}{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            names = [str(argument.value) for argument in node.args[:1] if isinstance(argument, ast.Constant)]
        for name in names:
            if module := _own_module(name, namespace.get("__package__")):
                yield module


def _own_module(name: str, package: str | None) -> ModuleType | None:
    """Imports the module if it is the user's. An installed package is left out, since only some machines have it."""
    try:
        name = importlib.util.resolve_name(name, package)
        top = name.partition(".")[0]
        spec = None if _is_library(top) else importlib.util.find_spec(top)
        if spec and _is_own({"__name__": top, "__file__": spec.origin}):
            return importlib.import_module(name)
    except Exception:  # The name may be no module. Any other fault shows when the function runs.
        pass
    return None


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _is_own(namespace: Mapping[str, Any]) -> bool:
    """Says whether these are the globals of a module that is neither a library's nor installed."""
    file = namespace.get("__file__") or ""
    return not _is_library(namespace.get("__name__")) and not any(
        folder in file for folder in _INSTALL_FOLDERS
    )


def _is_own_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return _is_own(vars(module) if module else {"__name__": cls.__module__})


def _is_written_by_user(value: Any) -> bool:
    """Says whether the value is a function in the user's source, which a dataclass's generated method is not."""
    return (
        isinstance(value, FunctionType)
        and _is_own(value.__globals__)
        and bool(linecache.getlines(value.__code__.co_filename))
        and value.__name__ != "__annotate__"
    )
