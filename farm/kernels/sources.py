"""Digests of a module's source and of all that it imports, at the top or inside a function."""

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

# Their versions are part of each backend's identity.
_LIBRARIES = frozenset({"torch", "numpy", "triton", "iree", *sys.stdlib_module_names})
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})
_BACKENDS = "farm.kernels.backends."


def is_library(module: str) -> bool:
    """Whether the module is known by its version. Of farm, only a backend has a part in an artifact."""
    top = module.partition(".")[0]
    return top in _LIBRARIES or (top == "farm" and not module.startswith(_BACKENDS))


def is_farms_own(module: str) -> bool:
    return module.partition(".")[0] in ("farm", "registry")


def is_installed(file: str) -> bool:
    return not _INSTALL_FOLDERS.isdisjoint(Path(file).parts)


@functools.cache
def source_digests(module: str, file: str) -> frozenset[str]:
    """Paths play no part, so a copy of the code elsewhere gives the same."""
    digests, waiting, seen = set(), [(module, file)], {file}
    while waiting:
        module, file = waiting.pop()
        if is_installed(file) and not is_farms_own(module):
            digests.add(_package_digest(module.partition(".")[0], file))
            continue
        digest, imported = _scanned(module, file)
        digests.add(digest)
        waiting += [each for each in imported if each[1] not in seen]
        seen.update(each[1] for each in imported)
    return frozenset(digests)


def forget_digests() -> None:
    """For when files may have been edited since."""
    source_digests.cache_clear()
    _scanned.cache_clear()


@functools.cache
def _scanned(module: str, file: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """A file's digest, and the name and file of each module that it imports."""
    if file.endswith((".so", ".pyd", ".pyc")):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest(), ()
    source = "".join(linecache.getlines(file))  # a plugin that was shipped here is only in this cache
    package = module if Path(file).name == "__init__.py" else module.rpartition(".")[0]
    found = {name: _spec(name) for name in imported_names(source, package) if not is_library(name)}
    imported = [
        (name, spec.origin) for name, spec in found.items() if spec and spec.has_location and spec.origin
    ]
    return hashlib.sha256(source.rstrip().encode()).hexdigest(), tuple(imported)


def imported_names(source: str, package: str) -> Iterator[str]:
    """With their parents, and with each `y` of `from x import y`, which may be a module."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # it cannot have been imported either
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
    if isinstance(parent.loader, MetaPathFinder):  # a package that travelled with a plugin
        return parent.loader.find_spec(name, folders)
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders))


def _package_digest(top: str, file: str) -> str:
    spec = _spec(top)
    return _files_digest(tuple((spec and spec.submodule_search_locations) or [file]))


@functools.cache
def _files_digest(roots: tuple[str, ...]) -> str:
    """An installed package counts whole. Following its imports could mean parsing thousands of files."""
    digest = hashlib.sha256()
    for root in map(Path, roots):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            digest.update(path.read_bytes())
    return digest.hexdigest()
