"""Loads on a worker the plugins that the coordinator has read, among the files that have travelled with them."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from farm.core.code_owners import is_installed
from farm.host.file_watch import FileWatch, start_watching
from farm.host.node_paths import slot_paths
from farm.host.side_tree import SideTree
from farm.kernels import problem_sets
from farm.kernels.native.extensions.hooks import intercept_extensions
from farm.kernels.needs import OWN_IMPORTS_VARIABLE, RootFinder
from farm.kernels.plugin_sources import Plugin, has_same_source, top_module_of
from farm.kernels.plugins import load_plugin, neighbours_of


def load_shipped(
    plugins: Sequence[Plugin], scratch: Path, *, tree: SideTree | None = None, in_own_bundle: bool = False
) -> None:
    """Loads plugins on a worker. An installed package is used if it is the same, since it may have binaries.

    A plugin runs in the copy of a whole folder that holds it, if there is one, unless it must be `in_own_bundle`.
    """
    intercept_extensions()
    if slot_paths().working_folder:
        plugins = _move_to_copies(plugins, tree, in_own_bundle=in_own_bundle)
    sys.path.insert(0, str(scratch))
    if plugins:
        _watch_files(plugins, scratch.parent)
    neighbours = neighbours_of(plugins)
    neighbours.install()
    for plugin in plugins:
        if not (plugin.is_file or plugin.problem_set) and not has_same_source(plugin):
            for name, text in plugin.sources.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).write_text(text, encoding="utf-8")
            importlib.invalidate_caches()
        load_plugin(plugin, neighbours)


def _move_to_copies(plugins: Sequence[Plugin], tree: SideTree | None, *, in_own_bundle: bool) -> list[Plugin]:
    """Makes `__file__`, the working folder and imports lead to the files that have travelled."""
    paths, origins, roots = slot_paths(), {}, {}
    # A revision has its own version of each module of the repository.
    repository = paths.as_on_coordinator(tree.working_root) if tree and tree.is_revision else None
    for plugin in plugins:
        if plugin.is_file:
            bundle = plugin.needs.bundle if plugin.needs and in_own_bundle else None
            original = os.path.normpath(os.path.join(paths.working_folder, plugin.origin))
            origins[plugin.origin] = copy = paths.here(original, bundle)
            if not (tree and tree.current_folder):  # A side is already in the copy of the working files.
                with contextlib.suppress(OSError):
                    os.chdir(copy.removesuffix(original) + paths.working_folder)
            for name, root in plugin.needs.import_roots.items() if plugin.needs else ():
                if not (repository and Path(root).is_relative_to(repository)):
                    # The name of an extension module's file has more than one dot.
                    module = next(
                        (own for own in plugin.bundles[0].paths if own.startswith(f"{root}/{name}")), root
                    )
                    roots[name] = paths.here(module, bundle).removesuffix(module) + root
        elif plugin.needs and not (plugin.problem_set or tree or has_same_source(plugin)):
            own = plugin.needs
            roots |= {name: paths.here(root, own.bundle) for name, root in own.import_roots.items()}
    if roots and not os.environ.get(OWN_IMPORTS_VARIABLE):
        RootFinder(roots).install()
    # A relative path stays as it is if it can, because a plugin's constants are part of its fingerprint.
    moved = {origin: copy for origin, copy in origins.items() if os.path.abspath(origin) != copy}
    return [replace(plugin, origin=moved.get(plugin.origin, plugin.origin)) for plugin in plugins]


def watch_users_files(own_folder: Path) -> FileWatch:
    """Starts this process's record of loaded files, in which the data of a problem set counts as the user's."""
    return start_watching([own_folder], readers=[problem_sets.__name__])


def _watch_files(plugins: Sequence[Plugin], own_folder: Path) -> None:
    """Starts the record of loaded files with the plugins themselves, which farm and not the user's code loads."""
    watch = watch_users_files(own_folder)
    for plugin in plugins:
        if plugin.is_file:
            for name, text in plugin.sources.items():
                watch.add_text(Path(plugin.origin).parent / name, text)
        elif (
            not plugin.problem_set
            and (spec := top_module_of(plugin.origin))
            and is_installed(spec.origin or "")
        ):
            watch.add(spec.origin or "")
