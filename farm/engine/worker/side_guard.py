"""Refuses a side whose process has loaded the repository's files from anywhere but that side's tree.

It cannot see which copy of a file native code reads by itself, or which one another process opens without having it on
its command line. Data that is not committed may be read from anywhere.
"""

import filecmp
import os
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from farm.core.code_owners import is_farms_own, is_installed
from farm.core.errors import FarmError
from farm.core.loaded_files import digest_of
from farm.engine.pairs import WRONG_CODE
from farm.host.cloning import is_lfs_pointer
from farm.host.file_watch import loaded_files, mapped_files
from farm.host.native_sources import is_shared_library
from farm.host.node_paths import as_on_coordinator, on_this_node
from farm.host.side_tree import SideTree, is_within, path_below
from farm.kernels.plugin_sources import Plugin

# These name the folders of compilers and of their output, which may lie among the working files.
_TOOL_FOLDER_VARIABLES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "XDG_CACHE_HOME",
    "CUDA_HOME",
    "ROCM_PATH",
)
_ADVICE = "Find it from the __file__ of a committed module, or through an import"


class SideGuard:
    """A SideGuard checks what this process has loaded. It looks at each module and file once."""

    def __init__(self, tree: SideTree, plugins: Sequence[Plugin], cache: str | None) -> None:
        """Raises `FarmError` if this node lacks the revision's checkout, or a file that pip has built."""
        self._tree = tree
        if tree.is_revision and not os.path.isdir(tree.root):
            raise FarmError(f"{WRONG_CODE}: its checkout {tree.root} is missing on {socket.gethostname()}")
        for name, digest in tree.installed.items():
            if all(digest_of(os.path.join(folder, name)) != digest for folder in sys.path):
                raise FarmError(
                    f"{WRONG_CODE}: pip has built {name} from the working files, and {socket.gethostname()} "
                    "does not have that build. Build it among the working files, or give this side a rev= too"
                )
        # A harness that no commit has is the same for every revision, and travels as text.
        self._harness = {
            os.path.realpath(Path(on_this_node(plugin.origin)).parent / name)
            for plugin in plugins
            if plugin.is_file
            for name in plugin.sources
        }
        tools = (
            cache,
            sys.prefix,
            sys.base_prefix,
            tempfile.gettempdir(),
            *map(os.getenv, _TOOL_FOLDER_VARIABLES),
        )
        self._tool_folders = [
            os.path.realpath(folder)
            for folder in tools
            if folder and not is_within(tree.working_root, os.path.realpath(folder))
        ]
        self._checked: set[str] = set()
        self._cause: str | None = None
        if tree.copies:
            sys.addaudithook(self._notice_missing_file)

    def check(self) -> None:
        """Raises `FarmError` if the process has loaded another version of the repository's code or data."""
        self._cause = self._cause or next(filter(None, self._causes()), None)
        if self._cause:
            raise FarmError(f"{WRONG_CODE}: {self._cause}")

    def _notice_missing_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Code that does not find a file at the coordinator's path may fall back on another kernel without a word."""
        if event in ("open", "ctypes.dlopen") and isinstance(arguments[0], str | os.PathLike):
            file = os.path.normpath(os.fsdecode(arguments[0]))
            if (copy := self._copy_of(file)) and os.path.isfile(copy) and not os.path.exists(file):
                self._cause = self._cause or (
                    f"it asked for {file} by that whole path, which {socket.gethostname()} lacks. {_ADVICE}"
                )

    def _copy_of(self, file: str) -> str | None:
        """Returns where the coordinator's file of this path lies, if the node has needed a copy of its folder."""
        for root in sorted(self._tree.copies, key=len, reverse=True):
            if (relative := path_below(file, root)) and not is_installed(relative):
                return os.path.join(self._tree.copies[root], relative)
        return None

    def _causes(self) -> Iterator[str | None]:
        if not self._tree.is_revision and os.path.isdir(self._tree.root):
            return
        modules = {file: name for name, file in _module_files() if file not in self._checked}
        yield from (self._judge_module(modules[file], file) for file in modules)
        if self._tree.is_revision:
            libraries = filter(is_shared_library, mapped_files())
            yield from map(self._judge_file, self._unchecked([*modules, *libraries, *loaded_files()]))

    def _unchecked(self, files: Iterable[str]) -> Iterator[str]:
        for file in files:
            if file not in self._checked:
                self._checked.add(file)
                if (real := os.path.realpath(file)) not in self._harness:
                    yield real

    def _judge_module(self, name: str, file: str) -> str | None:
        tree, top = self._tree, name.partition(".")[0]
        if top not in tree.modules and name.rpartition(".")[2] not in tree.other_packages:
            return None
        if tree.holds(file) or tree.working_path(file) or os.path.realpath(file) in self._harness:
            return None
        if not tree.is_revision:
            is_missed = name in tree.modules
            return (
                f"{tree.root} is missing on {socket.gethostname()}, so {name} came from {file}"
                if is_missed
                else None
            )
        if name != top and top in tree.modules:
            is_copy = is_installed(file) and tree.holds(_file_of(top) or "/")
        else:
            is_lone_module = name in tree.modules and Path(file).stem != "__init__"
            is_copy = is_lone_module or bool(tree.folder_in_place_of(name, file))
        if is_copy:
            return f"it imported {name} from {file}, not from its checkout. If a build makes it, give --build"
        return None

    def _judge_file(self, file: str) -> str | None:
        tree = self._tree
        if tree.holds(file):
            if is_lfs_pointer(file):
                return f"it read {file}, which is only a Git LFS pointer. Run git lfs install and git lfs fetch --all"
            return None
        is_code = file.endswith(".py") or is_shared_library(file)
        if as_on_coordinator(file) == file and (copy := self._copy_of(file)):
            if _have_same_content(file, copy):
                return self._judge_file(os.path.realpath(copy))
            if os.path.isfile(copy) or (is_code and not self._is_tools_own(file, tree.working_path(file))):
                return (
                    f"it loaded {file}, of which {socket.gethostname()} has a version of its own. {_ADVICE}"
                )
        if self._is_of_other_checkout(as_on_coordinator(file)):
            return f"it loaded {file}, which belongs to another revision. A --build must write only to its own folder"
        relative = tree.working_path(file)
        if relative and (os.path.isfile(own := f"{tree.root}/{relative}") or tree.lacks(relative)):
            if not is_code and _have_same_content(file, own):
                return None
            return f"it loaded {relative} from the working files in {tree.working_root}. {_ADVICE}"
        if (
            not is_shared_library(file)
            or is_installed(file)
            or self._is_tools_own(as_on_coordinator(file), relative)
        ):
            return None
        if relative:
            return (
                f"it loaded the library {relative} from the working files in {tree.working_root}. "
                f"Have --build make it. {_ADVICE}"
            )
        if (built := tree.libraries.get(os.path.basename(file))) and not _have_same_content(file, built):
            return f"it loaded {file} in place of its own {built}. {_ADVICE}"
        return None

    def _is_of_other_checkout(self, file: str) -> bool:
        if self._tree.original_root == self._tree.working_root:
            return False
        own_folder, _, all_checkouts = map(str, Path(self._tree.original_root).parents[:3])
        return bool(path_below(file, all_checkouts)) and not path_below(file, own_folder)

    def _is_tools_own(self, file: str, relative: str | None) -> bool:
        """Says whether a library belongs to an environment, to the system or to a compiler's cache."""
        if any(part.startswith(".") for part in Path(relative or file).parts):
            return True
        is_systems = not relative and file.startswith(("/lib", "/usr/lib"))
        return is_systems or any(is_within(file, folder) for folder in self._tool_folders)


def _module_files() -> Iterator[tuple[str, str]]:
    """Yields the name and the file of each module, except for Python's and farm's own."""
    for name in list(sys.modules):
        top = name.partition(".")[0]
        if top not in sys.stdlib_module_names and not is_farms_own(top) and (file := _file_of(name)):
            yield name, file


def _file_of(name: str) -> str | None:
    """Returns a module's file without waking a lazy module. A second name of a module has none."""
    try:
        attributes = object.__getattribute__(sys.modules.get(name), "__dict__")
    except AttributeError:
        return None
    file = attributes.get("__file__")
    return file if isinstance(file, str) and attributes.get("__name__") == name != "__main__" else None


def _have_same_content(file: str, other: str) -> bool:
    return os.path.isfile(file) and os.path.isfile(other) and filecmp.cmp(file, other, shallow=False)
