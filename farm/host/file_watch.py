"""Records which of the user's files this process loads: modules, native libraries and their sources, and data.

Python's audit events show each file that is opened and each command that is started. The call stack tells whether the
user's code asked for it. The process's memory map adds what native code has loaded or mapped. What native code
only reads is found by its name in the user's sources.

The record only grows, because a module or a library that one kernel has loaded serves later kernels unseen.
"""

import contextlib
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from farm.core.code_owners import SYSTEM_FOLDERS, VERSIONED_LIBRARIES, installed_package_of, is_farms_own
from farm.core.loaded_files import LoadedFiles, digest_of, digest_of_text
from farm.host.named_files import files_named_in
from farm.host.native_sources import (
    OWN_BUILD_PREFIX,
    SOURCE_SUFFIXES,
    included_files,
    is_shared_library,
    read_command,
    sources_of_library,
)

# What these open is their own output, which follows from the code that they compile.
_COMPILERS = ("triton.", "iree.", "torch._inductor.", "torch._dynamo.", "torch._functorch.")
_EVENTS = frozenset({"open", "import", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system"})
_MAPPED_FILE = re.compile(r" (/.*)$", re.MULTILINE)


class FileWatch:
    """A FileWatch keeps the digest that each of the user's files had when this process first loaded it."""

    def __init__(self, own_folders: Iterable[str | Path], readers: Iterable[str]) -> None:
        """`own_folders` hold files that farm itself has made, such as unpacked kernels.

        `readers` name the packages of farm that open the user's data on behalf of a problem.
        """
        self._readers = tuple(f"{package}." for package in readers)
        self._files: LoadedFiles = {}
        self.sources_root = "/"
        """A library's sources are sought only beside the modules below this folder."""
        self.is_paused = False
        self._seen: set[str] = set()
        self._unless_written: dict[str, tuple[str, tuple[int, int]]] = {}
        """These files may be input or output. Each has its digest, and a stamp that changes if it is written."""
        self._header_folders: set[Path] = set()
        self._mapped_before = mapped_files()
        packages = [sys.modules.get(name) for name in ("farm", "registry", "torch")]
        folders = [*own_folders, sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
        folders += [folder for package in packages for folder in getattr(package, "__path__", ())]
        self._ignored = (*SYSTEM_FOLDERS, *(os.path.join(folder, "") for folder in folders))

    def files(self) -> LoadedFiles:
        """Returns the record, with what native code has loaded since the last call."""
        for path in mapped_files() - self._mapped_before:
            self._mapped_before.add(path)
            if not installed_package_of(path) and not _is_compilers_output(path):
                self.add(path)
        unwritten = {
            path: digest
            for path, (digest, stamp) in self._unless_written.copy().items()
            if stamp == _stamp_of(path)
        }
        return unwritten | self._files

    def add_text(self, path: str | Path, text: str) -> None:
        """Records a Python file that runs from text, because it need not exist on this machine."""
        self._seen.add(path := os.path.abspath(path))
        self._files[path] = digest_of_text(text)
        self._add_named_files(path, text)

    def add_digests(self, files: LoadedFiles) -> None:
        """Records the files that went into a build. An installed library's headers change only with that library."""
        for path, digest in files.items():
            if not path.startswith(self._ignored) and not installed_package_of(path):
                self._files.setdefault(path, digest)

    def add_library_files(self, paths: Iterable[str]) -> None:
        """Records these files alone, to stand for a large library whose native code has just been loaded."""
        self._mapped_before |= mapped_files()
        for path in paths:
            self._record(path)

    def add(self, path: str | Path) -> None:
        """Records a file, with the headers that it includes or the sources that it was built from."""
        path = os.path.abspath(path)
        package = installed_package_of(path)
        if (package or path) in self._seen or not os.path.isfile(path):
            return
        self._seen.add(package or path)
        if package:
            name = os.path.basename(package)
            is_code = name.removesuffix(".py").isidentifier()  # Metadata such as `x-1.0.dist-info` is not.
            if is_code and name not in VERSIONED_LIBRARIES and not is_farms_own(name):
                self._record(package)
            return
        if path.startswith(self._ignored) or f"/{OWN_BUILD_PREFIX}" in path:
            return
        if not _is_extension_build(path):
            self._record(path)
        if path.endswith((".py", *SOURCE_SUFFIXES)):
            with contextlib.suppress(OSError):
                self._add_named_files(path, Path(path).read_text(encoding="utf-8", errors="replace"))
        if path.endswith(SOURCE_SUFFIXES):
            self._add_all(included_files(Path(path), self._header_folders))
        elif is_shared_library(path):
            modules = {Path(file).parent for file in self._files if file.endswith(".py")}
            near = {folder for folder in modules if folder.is_relative_to(self.sources_root)}
            self._add_all(sources_of_library(Path(path), near))

    def notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Takes one of Python's audit events. An event that is not understood must never fail the user's call."""
        if event in _EVENTS and not self.is_paused:
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._notice(event, arguments, sys._getframe(1))

    def _notice(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if event in ("subprocess.Popen", "os.system"):
            if self._is_for_user(frame, is_import=False):
                is_shell = event == "os.system"
                self._add_command(
                    [arguments[0]] if is_shell else arguments[1], None if is_shell else arguments[2]
                )
            return
        name = (
            arguments[1] if event == "import" else arguments[0]
        )  # Only a native module's import has a file.
        if name is None or isinstance(name, int):
            return
        path = os.path.abspath(os.fsdecode(name))
        if event == "sqlite3.connect" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            # NumPy's memmap and SQLite open a file for writing even if they only read it.
            may_only_read = event != "open" or not arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            if not may_only_read:
                self._unless_written.pop(path, None)
            elif (path in self._files or path not in self._seen) and self._is_for_user(
                frame, is_import=False
            ):
                self._add_unless_written(path)
            # What a kernel writes is its output or its state, and differs from run to run.
            self._seen.add(path)
            self._files.pop(path, None)
            return
        if path in self._seen:
            return
        is_import = event == "import" or frame.f_code.co_filename.startswith("<frozen importlib")
        if is_import and "__pycache__" in path:
            path = importlib.util.source_from_cache(path)
        is_loose_module = is_import and not installed_package_of(path) and not _is_compilers_output(path)
        if is_loose_module or self._is_for_user(frame, is_import=is_import):
            self.add(path)

    def _is_for_user(self, frame: FrameType | None, *, is_import: bool) -> bool:
        """Says whether the user's code is the reason for the current call.

        A library may read a file for the user, as `torch.load` does. What a library imports is its own business.
        """
        while frame:
            module, file = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_filename
            top, package = module.partition(".")[0], installed_package_of(file)
            if module.startswith(self._readers):
                return not is_import
            if module.startswith(_COMPILERS) or is_farms_own(top):
                return False
            if top not in sys.stdlib_module_names:
                if top not in VERSIONED_LIBRARIES and (not package or package in self._files):
                    return True
                if is_import:
                    return False
            frame = frame.f_back
        return False

    def _add_command(self, command: Any, folder: Any) -> None:
        parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
        texts = [os.fsdecode(part) for part in parts]
        # One argument may be a whole script for a shell.
        words = [
            word
            for text in texts
            for word in (text, *(re.split(r"[\s'\";&|]+", text) if " " in text else ()))
        ]
        files, header_folders = read_command(words, Path(os.fsdecode(folder or ".")).absolute())
        self._header_folders.update(header_folders)
        self._seen -= {path for path in map(os.path.abspath, files) if path.endswith(SOURCE_SUFFIXES)}
        self._add_all(files)

    def _add_named_files(self, source: str, text: str) -> None:
        for path in map(os.path.abspath, files_named_in(Path(source), text)):
            if path not in self._seen and not path.endswith(SOURCE_SUFFIXES):
                self._add_unless_written(path)

    def _add_unless_written(self, path: str) -> None:
        is_users = not (
            path.startswith(self._ignored) or installed_package_of(path) or _is_extension_build(path)
        )
        if (
            is_users
            and path not in self._unless_written
            and (stamp := _stamp_of(path))
            and (digest := digest_of(path))
        ):
            self._unless_written[path] = (digest, stamp)

    def _add_all(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.add(path)

    def _record(self, path: str) -> None:
        if path not in self._files and (digest := digest_of(path)):
            self._files[path] = digest


def mapped_files() -> set[str]:
    """Returns the files that this process has mapped into its memory, such as its native libraries."""
    try:
        return set(_MAPPED_FILE.findall(os.fsdecode(Path("/proc/self/maps").read_bytes())))
    except OSError:
        return set()


def _stamp_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _is_compilers_output(path: str) -> bool:
    folders = [os.environ.get(name) for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")]
    return any(
        part in path
        for part in ("/.triton/", "/torchinductor_", f"/{OWN_BUILD_PREFIX}", *filter(None, folders))
    )


def _is_extension_build(path: str) -> bool:
    """Says whether the file is in torch's build folder, which every build of that name writes again."""
    return (os.environ.get("TORCH_EXTENSIONS_DIR") or "/torch_extensions/") in path


_watch: FileWatch | None = None


def start_watching(own_folders: Iterable[str | Path] = (), readers: Iterable[str] = ()) -> FileWatch:
    """Starts the record of this process. Python cannot remove an audit hook, so it lasts until the process ends."""
    global _watch
    if _watch is None:
        _watch = FileWatch(own_folders, readers)
        sys.addaudithook(_watch.notice)
    return _watch


def loaded_files() -> LoadedFiles:
    """Returns the user's files that this process has loaded since `start_watching`."""
    return _watch.files() if _watch else {}


def note_files(files: LoadedFiles) -> None:
    """Adds the files of a build to the record, if this process keeps one."""
    if _watch:
        _watch.add_digests(files)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Records nothing that the block opens. Call `note_library_files` for what it has imported."""
    if _watch:
        _watch.is_paused = True
    try:
        yield
    finally:
        if _watch:
            _watch.is_paused = False


def note_library_files(paths: Iterable[str]) -> None:
    """Adds files of a library that farm itself has imported to the record, if this process keeps one."""
    if _watch:
        _watch.add_library_files(paths)
