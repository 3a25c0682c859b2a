"""Describes the folder that holds one side's code, and says whose a file or an installed package is."""

import contextlib
import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from farm.core.code_owners import is_installed
from farm.core.errors import FarmError
from farm.host.node_paths import as_on_coordinator
from farm.host.repository import git

EARLY_TREE_VARIABLE = "FARM_SIDE_TREE"
"""If a side has its own torch, or a package that torch imports, this variable holds its `SideTree` as JSON."""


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
    # The remaining fields are set on the node, and only on a cluster.
    copies: dict[str, str] = field(default_factory=dict)
    """For the checkout's root and the working root, this has the folder of the copy, if the node needed one."""
    lacking: tuple[str, ...] | None = None
    """Git tracks these working files, and the tree lacks them. A node may have no repository to ask."""
    editable: dict[str, str] = field(default_factory=dict)
    """An editable install on the coordinator takes these top-level modules from these working files."""
    installed: dict[str, str] = field(default_factory=dict)
    """The side needs these installed files, which cannot travel. Each path below site-packages has its digest."""
    current_folder: str | None = None

    @property
    def is_revision(self) -> bool:
        """This is false for the side that runs the working files where they are.

        A copy of them is treated as a revision, since the node may have other files at their path.
        """
        return self.root != self.working_root

    @property
    def original_root(self) -> str:
        """This is the tree's root on the coordinator."""
        return next((root for root, copy in self.copies.items() if copy == self.root), self.root)

    def holds(self, file: str) -> bool:
        """Says whether the file is the side's own."""
        original = as_on_coordinator(real := os.path.realpath(file))
        if self.original_root != self.root and original == real:
            return False  # It is the node's own file, and the tree is a copy.
        relative = path_below(original, self.original_root)
        is_checkout = self.original_root != self.working_root
        return relative is not None and (is_checkout or not is_installed(relative))

    def working_path(self, file: str) -> str | None:
        """Returns the path below the root of a working file, or of its copy. It is None for any other file."""
        relative = path_below(as_on_coordinator(os.path.realpath(file)), self.working_root)
        if relative is None or is_installed(relative) or (self.is_revision and self.holds(file)):
            return None
        return relative

    def lacks(self, relative: str) -> bool:
        """Says whether git tracks a working file that is known not to be in the tree."""
        return is_in_index(self.working_root, relative) if self.lacking is None else relative in self.lacking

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


def path_below(path: str, folder: str) -> str | None:
    """Returns the path relative to the folder, or None if it lies elsewhere. It follows no links."""
    is_below = os.path.join(path, "").startswith(os.path.join(folder, ""))
    return os.path.relpath(path, folder) if is_below else None


def is_within(file: str, folder: str) -> bool:
    """Says whether the file lies below a folder whose path has no links."""
    return path_below(os.path.realpath(file), folder) is not None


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
