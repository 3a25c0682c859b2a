"""Makes a side's process import the repository's modules from that side's tree, however they are installed."""

import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from farm.core.code_owners import is_farms_own
from farm.host.native_sources import is_shared_library
from farm.host.side_tree import SideTree


def import_from(tree: SideTree) -> None:
    """Puts the tree before every other place from which this process imports."""
    sys.path[:0] = tree.paths
    if tree.current_folder and os.path.isdir(tree.current_folder):
        os.chdir(tree.current_folder)
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _TreeFinder)]
    sys.meta_path.insert(0, _TreeFinder(tree))
    if tree.is_revision:
        # torch builds an extension in a folder that has only its name, where the other side would replace it.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(Path(tree.root).parent / ".torch_extensions")


class _TreeFinder(importlib.abc.MetaPathFinder):
    """A _TreeFinder replaces each module that would come from the working files or from an installed copy.

    The import path alone cannot do that, because an editable install may put a finder before it, and a plugin may
    put a folder before it.
    """

    def __init__(self, tree: SideTree) -> None:
        self._tree = tree

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, tree = name.partition(".")[0], self._tree
        if top in sys.stdlib_module_names or is_farms_own(top):
            return None
        if name in tree.editable:
            found = importlib.util.spec_from_file_location(name, tree.editable[name])
        elif tree.is_revision and top in tree.modules:
            # The finder of an editable install may rebuild the working files, so it is asked last.
            found = PathFinder.find_spec(name, path)
            if not (found and found.origin) and name == top:
                return _find_in(tree.modules[name], name)
            found = found or self._ask_other_finders(name, path, target)
        else:
            found = self._ask_other_finders(name, path, target)
        if not found or not found.origin:
            return _find_in(tree.modules[name], name) if name in tree.modules else found
        if not found.has_location or tree.holds(found.origin):
            return found
        if relative := tree.working_path(found.origin):
            return self._replace_working_file(found, relative)
        folder = tree.folder_in_place_of(name, found.origin)
        return _find_in(folder, name) if folder else found

    def _ask_other_finders(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in finders[finders.index(self) + 1 :])
        return next(filter(None, specs), None)

    def _replace_working_file(self, found: ModuleSpec, relative: str) -> ModuleSpec | None:
        tree, name = self._tree, found.name
        own = Path(tree.root, relative)
        if own.is_file():
            return importlib.util.spec_from_file_location(name, own)
        folder = own.parents[1] if own.stem == "__init__" else own.parent
        if tree.lacks(relative):  # The revision lacks the module, or has it elsewhere.
            return _find_in(tree.modules.get(name, str(folder)), name)
        if is_shared_library(relative) or own.stem == "__init__":  # A build may have put it there.
            own_folder = tree.folder_in_place_of(name, found.origin or "")
            return _find_in(own_folder, name) if own_folder else found
        return found


def _find_in(folder: str, name: str) -> ModuleSpec:
    """Returns the spec of the module in this folder. If there is none, importing from that spec fails."""
    last = name.rpartition(".")[2]
    found = PathFinder.find_spec(last, [folder])
    if not found:
        return ModuleSpec(name, _AbsentModuleLoader(folder))
    if found.origin and (spec := importlib.util.spec_from_file_location(name, found.origin)):
        return spec
    namespace = ModuleSpec(name, None, is_package=True)
    namespace.submodule_search_locations = [os.path.join(folder, last)]
    return namespace


class _AbsentModuleLoader(importlib.abc.Loader):
    """This loader stands for a module that the tree lacks, so that no later finder gives another version."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        raise ModuleNotFoundError(f"No module named {name!r} in {self._folder}", name=name)
