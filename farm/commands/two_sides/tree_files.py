"""Lists what must travel so that a side's tree works on a node that shares no disk with the coordinator."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from farm.commands.two_sides.tree_layout import installed_file, installs_from, libraries_in
from farm.commands.two_sides.working_files import fewest_paths, tracked_files, working_files
from farm.core.bundles import LEFT_OUT, Bundle, matches
from farm.core.loaded_files import digest_of
from farm.core.settings import Settings
from farm.engine.pairs import TreeFiles
from farm.host.library_paths import linked_paths
from farm.host.native_sources import is_shared_library
from farm.host.side_tree import SideTree, is_within
from farm.kernels.plugin_sources import Plugin, plugin_files
from farm.kernels.sources import imported_names, is_library
from farm.store.cache.folder import cache_root


class WorkingFiles:
    """WorkingFiles chooses a repository's working files once, so that both sides and all commits get the same."""

    def __init__(self, root: Path, settings: Sequence[Settings]) -> None:
        """Takes the settings of each side, which name its plugins as they lie in the working files."""
        self._root, self._settings = root, settings

    @functools.cached_property
    def _files(self) -> set[str]:
        """Ignored files travel too if a plugin names them, since it will look for them in this copy."""
        root, shared = self._root, self._settings[0]
        outputs = [
            os.path.realpath(Path(path).expanduser()) for path in (shared.results, cache_root(shared.cache))
        ]
        plugins = plugin_files(
            [file for side in self._settings for file in side.plugin if os.path.isfile(file)]
        )
        named = (path for plugin in plugins for bundle in plugin.bundles for path in bundle.paths)
        return working_files(root, outputs) | {path for path in named if root in Path(path).parents}

    @functools.cached_property
    def _bundle(self) -> Bundle:
        paths = fewest_paths(self._files, self._root)
        return Bundle.of(f"the working files of {self._root}", paths, working_folder=self._working_folder)

    @property
    def _working_folder(self) -> str:
        return os.getcwd() if Path.cwd().is_relative_to(self._root) else str(self._root)

    def for_tree(self, tree: SideTree, plugins: Sequence[Plugin], *, has_other_python: bool) -> TreeFiles:
        """Returns what travels for one side.

        A revision gets the working files too, since its harness and data that is not committed lie among them.
        """
        root = Path(tree.root)
        libraries = sorted(filter(is_shared_library, self._files))
        checkout, lacking = None, list[str]()
        if tree.is_revision:
            libraries = [path for _, path in libraries_in(root)]
            paths = [tree.root, *filter(os.path.isfile, libraries), *_code_in_left_out_folders(root)]
            checkout = Bundle.of(f"the checkout {root}", paths)
            tracked = (os.path.relpath(file, self._root) for file in tracked_files(self._root))
            lacking = sorted(name for name in tracked if not (root / name).is_file())
        linked = {library: linked_paths(library) for library in libraries}
        is_installed_code_used = not (tree.is_revision or has_other_python)
        return TreeFiles(
            working=self._bundle,
            checkout=checkout,
            current_folder=os.getcwd(),
            lacking=tuple(lacking),
            import_folders=tuple(
                folder
                for folder in map(os.path.realpath, filter(None, sys.path))
                if _is_working(folder, tree)
            ),
            editable=dict(_editable_modules(tree, plugins)),
            installed=dict(_installed_products(tree, libraries)) if is_installed_code_used else {},
            library_folders=tuple(dict.fromkeys(path for own in linked.values() for path in own.folders)),
            bound_libraries={
                library: needed
                for library, own in linked.items()
                for needed in own.libraries
                if is_within(needed, tree.root)
            },
        )


def _is_working(path: str, tree: SideTree) -> bool:
    return tree.working_path(path) is not None and not Path(path).is_relative_to(Path(sys.prefix).resolve())


def _code_in_left_out_folders(root: Path) -> Iterator[str]:
    """A package may have the name of a folder that usually holds secrets, such as `token`."""
    for file in tracked_files(root):
        is_code = file.endswith(".py") and os.path.isfile(file)
        if is_code and any(matches(part, LEFT_OUT) for part in Path(file).relative_to(root).parts):
            yield file


def _editable_modules(tree: SideTree, plugins: Sequence[Plugin]) -> Iterator[tuple[str, str]]:
    """Yields the modules that only an editable install's finder can find, each with its working file."""
    texts = (text for plugin in plugins if plugin.is_file for text in plugin.sources.values())
    names = {name.partition(".")[0] for text in texts for name in imported_names(text, "")}
    for distribution, _ in installs_from(Path(tree.working_root)):
        names.update((distribution.read_text("top_level.txt") or "").split())
    for name in sorted(names - tree.modules.keys()):
        if not is_library(name) and (file := installed_file(name)) and _is_working(file, tree):
            yield name, os.path.realpath(file)


def _installed_products(tree: SideTree, libraries: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the code that pip has built from the working files and that they lack, each file with its digest."""
    built_in_place = set(map(os.path.basename, libraries))
    for distribution, is_editable in installs_from(Path(tree.working_root)):
        for file in distribution.files or ():
            is_lone_module = len(file.parts) == 1 and file.suffix == ".py" and not is_editable
            is_product = is_shared_library(file.name) and file.name not in built_in_place
            is_lacking = is_product or (is_lone_module and file.stem not in tree.modules)
            if is_lacking and (digest := digest_of(str(file.locate()))):
                yield str(file), digest
