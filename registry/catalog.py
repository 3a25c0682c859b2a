"""The registered ops: those found by scanning `registry/ops/`, and those that plugins add."""

import functools
import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from registry import torch_internals
from registry.errors import RegistryError, suggestion
from registry.op import Op

CUSTOM_OPS = "custom::"
"""The op behind every namespace that `torch.library` knows and no other op claims."""

_by_name: dict[str, Op] = {}
_by_command: dict[str, Op] = {}
_in_view: ContextVar[dict[str, Op]] = ContextVar("ops")


@functools.cache
def _scan() -> None:
    package = importlib.import_module("registry.ops")
    for module in pkgutil.iter_modules(package.__path__):
        if not module.name.startswith("_"):
            _add(importlib.import_module(f"registry.ops.{module.name}").OP)


def _add(op: Op) -> None:
    for name in (op.name, *op.commands):
        if name in _by_name and _by_name[name].overridable:
            del _by_name[name]
            _by_command.pop(name, None)
    if op.name in _by_name:
        raise RegistryError(f"an op named {op.name} is already registered")
    for command in op.commands:
        if command in _by_command:
            raise RegistryError(f"ops {_by_command[command].name} and {op.name} both claim {command}")
    _by_name[op.name] = op
    _by_command.update(dict.fromkeys(op.commands, op))


def add_op(op: Op) -> None:
    """Registers an op. Raises `RegistryError` if an op that is not overridable has its name or a command."""
    _scan()
    _add(op)


@contextmanager
def temporary_ops() -> Iterator[None]:
    """Forgets on exit the ops that were registered inside."""
    _scan()
    saved = [(table, dict(table)) for table in (_by_name, _by_command)]
    try:
        yield
    finally:
        for table, before in saved:
            table.clear()
            table.update(before)


@contextmanager
def ops_in_view(earlier: Iterable[Op]) -> Iterator[None]:
    """Makes this thread look ops up in an earlier result of `ops()`, whose plugins may now be unloaded."""
    token = _in_view.set({op.name: op for op in earlier})
    try:
        yield
    finally:
        _in_view.reset(token)


def ops() -> list[Op]:
    """Returns every registered op, sorted by name."""
    _scan()
    return sorted(_in_view.get(_by_name).values(), key=lambda op: op.name)


def commands() -> Mapping[str, Op]:
    """Returns the op for every exact command name."""
    _scan()
    return _by_command


def op_for_command(name: str) -> Op | None:
    """Returns the op that claims a command name or its namespace, or None."""
    return commands().get(name) or _namespace_of(name)


def op_named(name: str) -> Op:
    """Returns the op that a signature's `op` field names. Raises `RegistryError` if there is none."""
    _scan()
    op = _in_view.get(_by_name).get(name) or _namespace_of(name)
    if op is None:
        raise RegistryError(f"no op is named {name}{suggestion(name, _by_name)}")
    return op


def rules_of(op: Op) -> list[str]:
    """Returns the paragraphs that follow the first in the docstring of a built-in op's module."""
    module = sys.modules.get(f"registry.ops.{op.name.removesuffix('::')}")
    is_built_in = getattr(module, "OP", None) is op
    return (module.__doc__ or "").split("\n\n")[1:] if is_built_in else []


def _namespace_of(name: str) -> Op | None:
    namespace, separator, _ = name.partition("::")
    if not separator:
        return None
    known = _in_view.get(_by_name)
    is_custom = "torch" in sys.modules and namespace + separator not in known and _is_defined(name)
    return known.get(CUSTOM_OPS if is_custom else namespace + separator)


def _is_defined(name: str) -> bool:
    return bool(re.fullmatch(r"\w+::\w+", name, re.ASCII) and torch_internals.schemas_named(name))
