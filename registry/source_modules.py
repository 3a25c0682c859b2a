"""Runs Python source that may not exist as a file on this machine."""

import linecache
import sys
from types import ModuleType


def remember(source: str, path: str) -> None:
    """Puts source into `linecache`, where tracebacks, Triton and the cache's keys look it up by its path."""
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)


def execute(module: ModuleType, source: str, path: str) -> None:
    """Runs source in a module's namespace, as if it came from the file at `path`."""
    remember(source, path)
    exec(compile(source, path, "exec"), module.__dict__)


def module_from(source: str, name: str, path: str) -> ModuleType:
    """Creates a module from source, adds it to `sys.modules` and returns it."""
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    execute(module, source, path)
    return module
