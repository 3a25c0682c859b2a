"""The registered ops: those found by scanning `registry/ops/`, and those that plugins add."""

import functools
import importlib
import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from registry.errors import RegistryError, suggestion
from registry.op import Op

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
    if op.name in _by_name:
        raise RegistryError(f"an op named {op.name} is already registered")
    for command in op.commands:
        if command in _by_command:
            raise RegistryError(f"ops {_by_command[command].name} and {op.name} both claim {command}")
    _by_name[op.name] = op
    _by_command.update(dict.fromkeys(op.commands, op))


def register_op(op: Op) -> Op:
    """Adds an op from a plugin."""
    _scan()
    _add(op)
    return op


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
    """Lets this thread look up the ops that `ops()` once gave, whose plugins may be unloaded by now."""
    token = _in_view.set({op.name: op for op in earlier})
    try:
        yield
    finally:
        _in_view.reset(token)


def ops() -> list[Op]:
    """Every registered op, by name."""
    _scan()
    return sorted(_in_view.get(_by_name).values(), key=lambda op: op.name)


def commands() -> Mapping[str, Op]:
    """Every exact command name, with its op."""
    _scan()
    return _by_command


def op_for_command(name: str) -> Op | None:
    return commands().get(name) or _namespace_of(name)


def op_named(name: str) -> Op:
    """The record behind a signature's `op`."""
    _scan()
    op = _in_view.get(_by_name).get(name) or _namespace_of(name)
    if op is None:
        raise RegistryError(f"no op is named {name}{suggestion(name, _by_name)}")
    return op


def _namespace_of(name: str) -> Op | None:
    namespace, separator, _ = name.partition("::")
    return _in_view.get(_by_name).get(namespace + separator) if separator else None
