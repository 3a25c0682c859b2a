"""Lists the files of a bundle. The coordinator lists its own, and a node lists the same paths to compare them."""

import errno
import functools
import hashlib
import math
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from farm.core.bundles import Bundle, matches
from farm.core.code_owners import is_systems_own
from farm.core.errors import FarmError
from farm.host.memory import GIB
from farm.host.nearby_files import holds_no_source

LIMIT_VARIABLE = "FARM_FILES_GIB"
MOST_FILES = 200_000
_DEFAULT_LIMIT_GIB = 16
_MOST_LINKS = 40

Stamp = tuple[int, ...]
"""A Stamp changes whenever its file is written or replaced."""


class File(NamedTuple):
    """A File describes one regular file."""

    size: int
    is_executable: bool
    modified_ns: int
    stamp: Stamp


@dataclass(frozen=True)
class Tree:
    """A Tree holds what a bundle's paths lead to. No path in it goes through a link."""

    files: dict[str, File]
    links: dict[str, str]
    """A link's text is relative, unless it points to something that does not travel."""
    folders: set[str]

    @property
    def size(self) -> int:
        """This is the sum of the files' bytes."""
        return sum(file.size for file in self.files.values())

    def shape(self) -> object:
        """Returns all that two equal trees share, except for the content of their files."""
        files = [(path, file.size, file.is_executable) for path, file in sorted(self.files.items())]
        return files, sorted(self.links.items()), sorted(self.folders)


@dataclass(frozen=True)
class Listing:
    """A Listing is the coordinator's tree of a bundle, with the digest of each file."""

    tree: Tree
    digests: dict[str, str]
    machine: str
    """The stamps of the files mean something only on this machine."""

    @functools.cached_property
    def digest(self) -> str:
        """This covers every path and all content."""
        return hashlib.sha256(ascii((self.tree.shape(), sorted(self.digests.items()))).encode()).hexdigest()[
            :32
        ]


def byte_limit() -> int:
    """Returns the size of the largest bundle that may travel, which is also that of a node's cache."""
    stated = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_GIB)
    try:
        if 0 < float(stated) < math.inf:
            return int(float(stated) * GIB)
    except ValueError:
        pass
    raise FarmError(f"{LIMIT_VARIABLE} should be a number of GiB above 0, and is {stated}")


def this_machine() -> str:
    """Returns a name for this machine that changes when it starts again. Containers on it share the name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return os.urandom(16).hex()


def stamp_of(path: str) -> Stamp | None:
    """Returns the file's stamp, or None if it is missing."""
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def content_digest(path: str) -> str:
    """Returns the digest of a file's bytes."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_tree(bundle: Bundle) -> Tree:
    """Lists a bundle without reading its files. Raises `FarmError` if a path is missing or unreadable."""
    walk = _Walk(bundle)
    try:
        for path in bundle.paths:
            walk.add(walk.resolve(path))
        if bundle.working_folder:
            os.stat(bundle.working_folder)
            walk.tree.folders.add(walk.resolve(bundle.working_folder))
    except OSError as error:
        raise unreadable(bundle, error) from None
    return walk.tree


def unreadable(bundle: Bundle, error: OSError) -> FarmError:
    """Returns the error for a file of the bundle that the coordinator cannot read."""
    return FarmError(f"cannot send {bundle.purpose} to the nodes: {error.filename}: {error.strerror}")


class _Walk:
    """A _Walk fills the tree of one bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.tree = Tree({}, {}, set())

    def resolve(self, path: str, depth: int = 0) -> str:
        """Returns the real path, and adds the links on the way to it, so that the path works in a copy too."""
        if depth > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        real = "/"
        for name in Path(path).parts[1:]:
            parent, real = real, os.path.normpath(os.path.join(real, name))
            if os.path.islink(link := real):
                target = os.path.join(parent, os.readlink(link))
                real = self.resolve(target, depth + 1)
                is_plain = os.path.realpath(os.path.normpath(target)) == real
                self.tree.links[link] = os.path.relpath(target if is_plain else real, parent)
        return real

    def add(self, path: str) -> None:
        """Adds a file or a whole folder, given its real path. Sockets, pipes and devices are skipped."""
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            is_executable = bool(status.st_mode & stat.S_IXUSR)
            self.tree.files[path] = File(status.st_size, is_executable, status.st_mtime_ns, _stamp(status))
            if len(self.tree.files) > MOST_FILES:
                raise FarmError(
                    f"cannot send {self._bundle.purpose} to the nodes: over {MOST_FILES:,} files, such as {path}"
                )
        elif stat.S_ISDIR(status.st_mode) and path not in self.tree.folders:
            self.tree.folders.add(path)
            for name in sorted(os.listdir(path)):
                self._add_found(os.path.join(path, name))

    def _add_found(self, path: str) -> None:
        if self._stays_behind(path):
            return None
        if not os.path.islink(path):
            return self.add(path)
        real = os.path.realpath(path)
        # Such a link would bring in the rest of the disk, or secrets under another name.
        leads_up = Path(path).is_relative_to(real) or Path.home().is_relative_to(real)
        is_named = any(Path(real).is_relative_to(os.path.realpath(own)) for own in self._bundle.paths)
        parts = [real] if is_named else [real, *map(str, Path(real).parents)]
        if not os.path.exists(real) or any(map(self._stays_behind, parts)):
            self.tree.links[path] = os.readlink(path)
        elif not is_named and (leads_up or is_systems_own(real)):
            self.tree.links[path] = real
        else:
            self.add(self.resolve(path))
        return None

    def _stays_behind(self, path: str) -> bool:
        return matches(path, self._bundle.left_out) or holds_no_source(path)


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
