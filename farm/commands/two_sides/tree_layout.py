"""Finds where a repository keeps its packages and libraries, so that a side can be made to use its own."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from farm.core.code_owners import is_farms_own
from farm.host.native_sources import is_shared_library
from farm.host.repository import git
from farm.host.side_tree import SideTree, is_in_index

# A package below such a folder is an example or someone else's, and does not stand for an installed one.
_FOREIGN_FOLDERS = frozenset(
    {
        "3rdparty",
        "deps",
        "docs",
        "examples",
        "extern",
        "external",
        "test",
        "tests",
        "third_party",
        "thirdparty",
        "vendor",
    }
)


def describe_tree(
    root: Path, working_root: Path, folders: Iterable[Path], names: Collection[str]
) -> SideTree:
    """Returns the layout of a checkout, or of the working files.

    `folders` are relative to the root, and are put on the import path. `names` are top-level modules that the side
    is known to import, and that may be the repository's.
    """
    paths = [
        folder
        for folder in dict.fromkeys([*(root / folder for folder in folders), root, root / "src"])
        if folder.is_dir()
    ]
    modules = {
        name: str(folder) for folder in reversed([*paths, root / "python"]) for name in _modules_in(folder)
    }
    others = {name: folder for name, folder in _committed_packages(root) if name not in modules}
    libraries = dict(libraries_in(root)) if root != working_root else {}
    tree = SideTree(str(root), str(working_root), tuple(map(str, paths)), modules, others, libraries)
    installed = {
        name: folder
        for name in {*others, *names} - modules.keys()
        if _is_users(name) and (folder := _folder_for_installed(name, tree))
    }
    if tree.is_revision:
        for name in set(_modules_installed_from(working_root)) - modules.keys() - installed.keys():
            installed[name] = _folder_of_product(name, tree)
    return replace(tree, modules=modules | installed)


def installed_file(name: str) -> str | None:
    """Returns the file from which this process would import a top-level module."""
    with contextlib.suppress(Exception):  # Another package's finder may raise anything.
        if (spec := importlib.util.find_spec(name)) and spec.has_location:
            return spec.origin
    return None


def _is_users(name: str) -> bool:
    return (
        name.isidentifier()
        and name not in sys.stdlib_module_names
        and not is_farms_own(name)
        and name[:2] != "__"
    )


def _modules_in(folder: Path) -> Iterator[str]:
    for entry in folder.iterdir() if folder.is_dir() else ():
        is_module = entry.suffix in (".py", ".so") or os.path.isfile(entry / "__init__.py")
        if is_module and _is_users(name := entry.name.partition(".")[0]):
            yield name


def _committed_packages(root: Path) -> Iterator[tuple[str, str]]:
    """Yields the name and the folder of each outermost package. Those nearest to the root come last."""
    listed = git(root, "ls-files", "-z", "--recurse-submodules", "--", "*/__init__.py").split("\0")
    packages = {Path(file).parent for file in listed if file}
    for package in sorted(packages, key=lambda package: (-len(package.parts), package)):
        is_outermost = packages.isdisjoint(package.parents)
        if is_outermost and _FOREIGN_FOLDERS.isdisjoint(package.parts) and _is_users(package.name):
            yield package.name, str(root / package.parent)


def libraries_in(root: Path) -> Iterator[tuple[str, str]]:
    """Yields the name and the path of each native library of a checkout."""
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "site-packages"]
        yield from ((file, os.path.join(folder, file)) for file in files if is_shared_library(file))


def _folder_for_installed(name: str, tree: SideTree) -> str | None:
    """Returns the tree's folder for a module that is installed here from the repository, as editable or as a copy."""
    if not (file := installed_file(name)):
        return None
    relative = tree.working_path(file)
    if not relative or not is_in_index(tree.working_root, relative):
        return tree.folder_in_place_of(name, file)
    own = Path(tree.root, relative)
    place = own.parent if own.stem == "__init__" else own
    if place.name.partition(".")[0] != name:
        return None  # The install gives the folder another name, so only its finder can find it.
    return str(place.parent) if place.exists() else tree.other_packages.get(name, str(place.parent))


def installs_from(working_root: Path) -> Iterator[tuple[importlib.metadata.Distribution, bool]]:
    """Yields what pip has installed from the repository into this environment, and whether that is editable."""
    for distribution in importlib.metadata.distributions():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            project = Path(unquote(urlsplit(origin["url"]).path)).resolve().relative_to(working_root)
            if _FOREIGN_FOLDERS.isdisjoint(project.parts):
                yield distribution, bool(origin["dir_info"].get("editable"))


def _modules_installed_from(working_root: Path) -> Iterator[str]:
    """Yields the top-level modules that pip has built from the repository and copied into this environment."""
    for distribution, is_editable in installs_from(working_root):
        for file in distribution.files or ():
            # The Python files of an editable install are only its finder.
            is_module = len(file.parts) == 1 and file.suffix in ((".so",) if is_editable else (".so", ".py"))
            is_package = file.parts[1:] == ("__init__.py",)
            if (is_module or is_package) and _is_users(name := file.parts[0].partition(".")[0]):
                yield name


def _folder_of_product(name: str, tree: SideTree) -> str:
    """Returns the checkout's folder that has a module. If none has, the root stands for it, and the import fails."""
    built = [path for file, path in tree.libraries.items() if file.partition(".")[0] == name]
    sources = git(Path(tree.root), "ls-files", "-z", "--", f"*/{name}.py").split("\0")
    files = [*built, *(os.path.join(tree.root, file) for file in sources if file)]
    return tree.other_packages.get(name) or (os.path.dirname(min(files, key=len)) if files else tree.root)
