"""Describes the folder that holds one side's code, and says whose a file or an installed package is."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from farm.core.code_owners import is_installed
from farm.core.errors import FarmError
from farm.host.repository import git

EARLY_TREE_VARIABLE = "FARM_SIDE_TREE"
"""If a side has its own torch, or a package that torch imports, this variable holds its `SideTree` as JSON."""

_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class SideTree:
    """A SideTree says where a side's code lies: in a revision's checkout, or in the working files."""

    root: str
    working_root: str
    paths: tuple[str, ...]
    """These folders go to the front of the import path."""
    modules: dict[str, str]
    """These top-level modules are the repository's. Each name has the folder from which it is imported."""
    other_packages: dict[str, str]
    """The tree has these packages too. Each is imported only in place of an installed copy of it."""
    libraries: dict[str, str]
    """These are the checkout's native libraries, by their file names."""

    @property
    def is_revision(self) -> bool:
        """This is false for the side that runs the working files."""
        return self.root != self.working_root

    def holds(self, file: str) -> bool:
        """Says whether the file is the side's own."""
        if self.is_revision:
            return is_within(file, self.root)
        return self.working_path(file) is not None

    def working_path(self, file: str) -> str | None:
        """Returns a working file's path below the root. The result is None for any other file."""
        real = os.path.realpath(file)
        if not is_within(real, self.working_root) or (self.is_revision and is_within(real, self.root)):
            return None
        relative = os.path.relpath(real, self.working_root)
        return None if is_installed(relative) else relative

    def folder_in_place_of(self, name: str, file: str) -> str | None:
        """Returns the folder with the tree's own version of a module, if `file` is an installed copy of it."""
        parent, _, last = name.rpartition(".")
        if name in self.modules and is_installed(file):
            return self.modules[name]
        folder = self.modules.get(name) or self.other_packages.get(last)
        if not folder or not folder.endswith(parent.replace(".", "/")) or Path(file).stem != "__init__":
            return None
        # A folder of kernels may be called `triton`, so the name is not enough. Most of the files must match too.
        installed, own = _entries_of(Path(file).parent), _entries_of(Path(folder, last))
        return folder if 2 * len(installed & own) >= len(installed) else None


def is_within(file: str, folder: str) -> bool:
    """Says whether the file lies below a folder whose path has no links."""
    return os.path.join(os.path.realpath(file), "").startswith(os.path.join(folder, ""))


def is_native_library(file: str) -> bool:
    """Says whether the file is named as a shared library is."""
    return bool(_LIBRARY_NAME.search(file))


@functools.cache
def is_in_index(root: str, relative: str) -> bool:
    """Says whether git tracks a working file. Without git, the answer is no."""
    with contextlib.suppress(FarmError):
        return bool(git(Path(root), "ls-files", "--recurse-submodules", "--", f":(literal){relative}"))
    return False


def _entries_of(package: Path) -> set[str]:
    return {file.name for file in package.glob("*.py")} | {
        file.parent.name for file in package.glob("*/__init__.py")
    }
