"""Finds the files that names in a user's code stand for, and the files that those need in turn.

Only what is named is taken. So a plugin in a home folder does not bring that folder along.
"""

import contextlib
import glob
import itertools
import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from farm.core.bundles import LEFT_OUT, matches
from farm.core.code_owners import is_installed, is_systems_own
from farm.host.native_sources import SOURCE_SUFFIXES, included_files, is_shared_library, sources_of_library

_LEVELS_UP = 2
_MOST_MATCHES = 2000
_MOST_SUBFOLDERS = 50
# A name may match a folder by chance, so a large one is not taken whole.
_LARGEST_FOLDER_BYTES, _LARGEST_FOLDER_FILES = 1 << 30, 5000
_LARGEST_READ_BYTES = 1 << 20
_BUILD_FILES = {"make": "Makefile", "cmake": "CMakeLists.txt", "ninja": "build.ninja"}
_NAMING_SUFFIXES = (".sh", ".mk", ".cmake", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_FILE_NAME = re.compile(r"[\w./*+-]{1,200}\.[A-Za-z]\w{0,11}(?:\.\d+)*")
_C_VARIABLE = re.compile(r'getenv\s*\(\s*"(\w+)"')
_LINKED_NAME = re.compile(rb"\0(lib[\w+-]{1,80}\.so[.\d]{0,20}|\$\{?ORIGIN[\w./:${}+-]{0,400})(?=\0)")
# A folder with one of these is a Python environment or a cache.
_MARKS_OF_NO_SOURCE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def holds_no_source(path: str) -> bool:
    """Says whether the path is a Python environment, a cache or one of farm's runs."""
    if not os.path.isdir(path):
        return False
    if any(os.path.exists(os.path.join(path, mark)) for mark in _MARKS_OF_NO_SOURCE):
        return True
    try:
        with open(os.path.join(path, "run.json"), "rb") as manifest:
            return b'"timing_method"' in manifest.read(1 << 16)
    except OSError:
        return False


def is_users_own(path: str) -> bool:
    """Says whether the path may travel. Secrets, installed software, and whole home or temporary folders do not."""
    real = Path(os.path.realpath(path))
    return not (
        is_systems_own(str(real))
        or is_installed(str(real / "x"))
        or any(Path(whole).resolve().is_relative_to(real) for whole in (Path.home(), tempfile.gettempdir()))
        or holds_no_source(str(real))
        or is_private(path)
    )


def is_private(path: str) -> bool:
    """Says whether the file, or a folder above it, is of a kind that stays on its machine."""
    paths = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
    # People keep real projects and weights below .cache, and sometimes below a folder with a secret's name.
    parts = [
        part for own in paths for part in own.parents if part.name.startswith(".") and part.name != ".cache"
    ]
    return any(matches(str(part), LEFT_OUT) for part in (*paths, *parts))


def small_folder_files(folder: str) -> list[str] | None:
    """Returns the files that would travel with a folder, or None if they are too many or too large."""
    found: list[str] = []
    size = 0
    for parent, folders, names in os.walk(folder):
        inside = [os.path.join(parent, name) for name in folders]
        folders[:] = [
            os.path.basename(path)
            for path in inside
            if not (matches(path, LEFT_OUT) or holds_no_source(path))
        ]
        for path in (os.path.join(parent, name) for name in names):
            if os.path.isfile(path) and not matches(path, LEFT_OUT):
                found.append(path)
                size += os.path.getsize(path)
        if size > _LARGEST_FOLDER_BYTES or len(found) > _LARGEST_FOLDER_FILES:
            return None
    return found


class NearbyFiles:
    """A NearbyFiles collects the files of some sources."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        """These files and folders are found from a source's own place or from the working folder, and can travel."""
        self.fixed: set[str] = set()
        """The code names these files by their absolute paths, so a copy at another place would not be used."""
        self.variables: set[str] = set()
        """The native sources read these variables."""
        self.large_folders: dict[str, str] = {}
        """These folders are named but stay behind. Each has a source that names it."""
        self._followed: set[str] = set()
        self._header_folders: set[Path] = set()

    def places_near(self, source: Path, words: Iterable[str]) -> list[Path]:
        """Returns the folders from which a name in the source may start, with the subfolders that it names."""
        own = [source.parents[: _LEVELS_UP + 1], source.resolve().parents[: _LEVELS_UP + 1], [Path.cwd()]]
        places = list(dict.fromkeys(itertools.chain(*own)))
        names = sorted(word for word in words if re.fullmatch(r"\w[\w./+-]{0,200}", word))
        inner = [place / name for place in places for name in names if os.path.isdir(place / name)]
        return places + inner[:_MOST_SUBFOLDERS]

    def add_named(self, source: Path, words: set[str], paths: set[str]) -> None:
        """Adds what the source's words name. Only those in `paths` can name folders, or files with no suffix."""
        places = self.places_near(source, words | paths)
        self._header_folders.update(places)
        built_with = {_BUILD_FILES[word] for word in words & _BUILD_FILES.keys()}
        libraries = {f"lib{word[2:]}.so*" for word in words if re.fullmatch(r"-l\w+", word)}
        siblings = {source.stem + word for word in words if re.fullmatch(r"\.\w{1,12}", word)}
        for word in sorted(
            {*filter(_FILE_NAME.fullmatch, words), *paths, *built_with, *libraries, *siblings}
        ):
            if os.path.isabs(word) and os.path.isfile(word):
                self.fixed.update(filter(is_users_own, [os.path.abspath(word)]))
            # A name that follows a computed folder begins with a slash.
            name = word.removeprefix("*/").lstrip("/")
            for path in self._matches(name, places, source):
                if os.path.isfile(path) or word in paths:
                    self._add_found(path, source)

    def add(self, path: str) -> None:
        """Adds a file or a whole folder, and what its native files need."""
        self.paths.add(path)
        for file in (small_folder_files(path) or ()) if os.path.isdir(path) else [path]:
            self._follow(Path(file), is_named=file == path)

    def _matches(self, name: str, places: Sequence[Path], source: Path) -> Iterator[str]:
        if not re.search(r"[^\W_]", name) or re.search(r"[\0\n]", name) or len(name) > 300:
            return
        if "*" not in name:
            yield from filter(os.path.exists, (os.path.normpath(place / name) for place in places))
            return
        # A pattern such as *.json or D* matches other files too easily, so it is not tried in the folders above.
        is_vague = name.startswith("*") or (name.endswith("*") and not re.search(r"/|\.\w", name))
        own = (
            {source.parent} if name.startswith("**") else set(places) - set(source.parents[1:]) - {Path.cwd()}
        )
        for place in (own | {source.parent}) if is_vague else places:
            if not is_vague or is_users_own(str(place)):
                found = glob.iglob(name, root_dir=place, recursive=True)
                for match in itertools.islice(found, _MOST_MATCHES):
                    yield os.path.normpath(place / match)

    def _add_found(self, path: str, source: Path) -> None:
        if path in self.paths or path in self.large_folders or not is_users_own(path):
            return
        if os.path.isfile(path):
            self.add(path)
        elif os.path.isdir(path) and not (source.is_relative_to(path) or Path.cwd().is_relative_to(path)):
            if small_folder_files(path) is None:
                self.large_folders[path] = str(source)
            else:
                self._header_folders.add(Path(path))
                self.add(path)

    def _follow(self, file: Path, *, is_named: bool) -> None:
        if str(file) in self._followed:
            return
        self._followed.add(str(file))
        needed: list[Path] = []
        if is_shared_library(file):
            needed = [*_linked_libraries(file), *sources_of_library(file, self._header_folders)]
        elif file.suffix in SOURCE_SUFFIXES:
            needed = list(included_files(file, self._header_folders))
            self.variables.update(_C_VARIABLE.findall(text := _small_text(file)))
            self.add_named(file, set(re.findall(r'"([^"\s%]+)"', text)), set())
        elif file.name in _BUILD_FILES.values() or (is_named and file.suffix in _NAMING_SUFFIXES):
            text = _small_text(file)
            names = set(itertools.islice((match[0] for match in _FILE_NAME.finditer(text)), _MOST_MATCHES))
            # A Makefile may name only the objects, and leave their sources to a rule.
            names |= {name[:-2] + end for name in names if name.endswith(".o") for end in SOURCE_SUFFIXES}
            relative = {name for name in names if not os.path.isabs(name) or not os.path.exists(name)}
            self.add_named(file, relative, set(re.findall(r"-I\s*([\w./+-]+)", text)))
        for path in needed:
            self._add_found(os.path.abspath(path), file)


def _small_text(file: Path) -> str:
    try:
        is_small = file.stat().st_size <= _LARGEST_READ_BYTES
        return file.read_text(encoding="utf-8", errors="replace") if is_small else ""
    except OSError:
        return ""


def _linked_libraries(library: Path) -> list[Path]:
    """Returns the libraries that this one finds beside itself or through $ORIGIN. Their names are text in it."""
    names: list[str] = []
    with (
        contextlib.suppress(OSError, ValueError),
        library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        names = [name.decode() for name in _LINKED_NAME.findall(content[: 16 << 20])]
    entries = [entry for name in names if name.startswith("$") for entry in name.split(":")]
    folders = [library.parent / re.sub(r"^\$\{?ORIGIN\}?/?", "", entry) for entry in ("", *entries)]
    return [folder / name for folder in folders for name in names if os.path.isfile(folder / name)]
