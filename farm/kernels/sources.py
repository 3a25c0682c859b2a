"""Computes digests of a module's source and of all that it imports, at the top or inside a function."""

import ast
import functools
import hashlib
import importlib.util
import linecache
import sys
from collections.abc import Iterator
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from farm.core.code_owners import VERSIONED_LIBRARIES, is_farms_own, is_installed

_BACKENDS = "farm.kernels.backends."


def is_library(module: str) -> bool:
    """Says whether the module is identified by its version and not by its source.

    That includes farm, except for its backends, since only they affect an artifact.
    """
    top = module.partition(".")[0]
    return top in VERSIONED_LIBRARIES or (top == "farm" and not module.startswith(_BACKENDS))


@functools.cache
def source_digests(module: str, file: str) -> frozenset[str]:
    """Returns the digests of the module and its imports. A copy of the code at another path gives the same."""
    digests, waiting, seen = set(), [(module, file)], {file}
    while waiting:
        module, file = waiting.pop()
        if is_installed(file) and not is_farms_own(module):
            digests.add(_package_digest(module.partition(".")[0], file))
            continue
        digest, imported = _scan(module, file)
        digests.add(digest)
        waiting += [(name, path) for name, path in imported if path not in seen]
        seen.update(path for _, path in imported)
    return frozenset(digests)


def forget_digests() -> None:
    """Clears the cached digests. Call it when files may have been edited."""
    source_digests.cache_clear()
    _scan.cache_clear()


@functools.cache
def _scan(module: str, file: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Returns a file's digest, and the name and file of each module that it imports."""
    if file.endswith((".so", ".pyd", ".pyc")):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest(), ()
    source = "".join(linecache.getlines(file))  # A shipped plugin exists only in linecache.
    package = module if Path(file).name == "__init__.py" else module.rpartition(".")[0]
    found = {name: _spec(name) for name in imported_names(source, package) if not is_library(name)}
    imported = [
        (name, spec.origin) for name, spec in found.items() if spec and spec.has_location and spec.origin
    ]
    return hashlib.sha256(source.rstrip().encode()).hexdigest(), tuple(imported)


def imported_names(source: str, package: str) -> Iterator[str]:
    """Yields the names that the source imports, and their parent packages.

    It includes `x.y` for `from x import y`, because `y` may be a module.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Then the file cannot have been imported either.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _spec(name: str) -> ModuleSpec | None:
    """Finds a module without running it or its parents."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return importlib.util.find_spec(name)
    parent = _spec(name.rpartition(".")[0])
    if not parent or not (folders := parent.submodule_search_locations):
        return None
    if isinstance(parent.loader, MetaPathFinder):  # The package was shipped with a plugin.
        return parent.loader.find_spec(name, folders)
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders))


def _package_digest(top: str, file: str) -> str:
    spec = _spec(top)
    return _files_digest(tuple((spec and spec.submodule_search_locations) or [file]))


@functools.cache
def _files_digest(roots: tuple[str, ...]) -> str:
    """Returns one digest of a whole installed package.

    Following its imports could mean parsing thousands of files.
    """
    digest = hashlib.sha256()
    for root in map(Path, roots):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            digest.update(path.read_bytes())
    return digest.hexdigest()
