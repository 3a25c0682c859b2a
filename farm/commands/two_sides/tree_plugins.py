"""Takes the plugins and other files that a side names from that side's tree, if they are the repository's."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from farm.commands.two_sides.tree_layout import describe_tree, installed_file
from farm.core.errors import FarmError
from farm.core.version import SOURCE_ROOT
from farm.host.cloning import is_lfs_pointer
from farm.host.repository import Repository
from farm.host.side_tree import SideTree
from farm.kernels.plugin_sources import Plugin, installed_plugins, top_name_of
from farm.kernels.problem_sets.files import files_under, read_set
from farm.store.checkouts import Unbuildable


def read_tree(root: Path, repository: Repository, given: Sequence[Plugin]) -> tuple[SideTree, list[Plugin]]:
    """Returns the layout of a side's tree, and its given plugins as they must travel to its processes."""
    is_revision, installed = root != repository.root, installed_plugins()
    if is_revision and repository.root == SOURCE_ROOT and not (given or installed):
        raise FarmError(
            "rev= cannot change farm itself, so both sides would run the same built-in kernels; "
            "give the kernels to compare as a --plugin"
        )
    plugins, folders = [], []
    for plugin in given:
        if is_revision and plugin.is_file and not Path(plugin.origin).is_relative_to(root):
            folders += [place.parent for place in repository.relative_paths(plugin.origin)]
            plugin, taken = _without_repositorys_modules(plugin, root, repository)
            folders += taken
        plugins.append(plugin)
    names = {top_name_of(plugin.origin) for plugin in installed}
    return describe_tree(root, repository.root, folders, names), plugins


def for_tree(installed: Plugin, tree: SideTree) -> Plugin:
    """Returns an installed plugin without its text if it is the repository's, as the text would replace the tree's."""
    name = top_name_of(installed.origin)
    is_repositorys = name in tree.modules or tree.working_path(installed_file(name) or "/")
    return replace(installed, sources={}) if is_repositorys else installed


def locate_in_tree(path: str, root: Path, repository: Repository, revision: str | None) -> str:
    """Returns the tree's version of a file or folder that the user has named, if it is the repository's."""
    if not revision and os.path.exists(path):
        return path
    places = repository.relative_paths(path)
    for relative in places:
        own = root / relative
        # A link with an absolute target leads back to the working files, and a later place follows it.
        leads_back = (
            own.is_symlink()
            and own.resolve().is_relative_to(repository.root)
            and not own.resolve().is_relative_to(root)
        )
        if own.exists() and not leads_back:
            return str(own)
    if tracked := next(filter(repository.is_tracked, places), None):
        raise Unbuildable(f"{(revision or str(root))[:12]} has no {tracked}")
    return path


def choose_problems(stated: str, located: str) -> str:
    """Returns the folder that the user has named if it has the tree's definitions, and else the tree's folder.

    Definitions in JSON have data files, which may be too large to commit and so are not in a checkout.
    """
    with contextlib.suppress(FarmError):
        if stated != located:
            working, own = (read_set(path, are_solutions=False) for path in (stated, located))
            if working.texts == own.texts and not own.python() and _lacks_data(own.root, working.root):
                return stated
    return located


def _lacks_data(folder: str, working_folder: str) -> bool:
    files = files_under(Path(working_folder), ".safetensors")
    own = (Path(folder, file.relative_to(working_folder)) for file in files)
    return any(not file.exists() or is_lfs_pointer(file) for file in own)


def _without_repositorys_modules(
    plugin: Plugin, root: Path, repository: Repository
) -> tuple[Plugin, list[Path]]:
    """Returns a harness without the neighbours that belong to the repository, and the folders that hold those.

    The neighbours were read from the working files, but the side must import them from its checkout.
    """
    own_file, *neighbours = plugin.sources
    taken = {}
    for top in {Path(name).parts[0] for name in neighbours}:
        for relative in repository.relative_paths(Path(plugin.origin).parent / top):
            if (root / relative).exists() or repository.is_tracked(relative):
                taken[top] = relative.parent
    kept = [own_file, *(name for name in neighbours if Path(name).parts[0] not in taken)]
    return replace(plugin, sources={name: plugin.sources[name] for name in kept}), sorted(taken.values())
