"""Finds the files that a stored row's kernel loaded, and that a kernel would no longer load here."""

import contextlib
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from farm.core.bundles import Bundle
from farm.core.code_owners import installed_package_of
from farm.core.loaded_files import LoadedFiles, digest_of, digest_of_text
from farm.host.native_sources import is_cached_build, is_shared_library
from farm.host.nearby_files import is_users_own
from farm.host.node_paths import as_on_coordinator, on_this_node
from farm.kernels.plugin_sources import Plugin


def bundle_of_loaded(files: LoadedFiles, plugins: Sequence[Plugin]) -> Bundle:
    """Returns the recorded files that do not travel with the plugins, so that a slot compares the coordinator's."""
    sent = {Path(path) for plugin in plugins for bundle in plugin.bundles for path in bundle.paths}
    unsent = [
        path for path in files if os.path.isfile(path) and sent.isdisjoint([Path(path), *Path(path).parents])
    ]
    own = [path for path in unsent if is_users_own(path) and not is_cached_build(path)]
    return Bundle.of("the files that the stored rows loaded", own)


def outdated_files(files: LoadedFiles, plugins: Sequence[Plugin], *, follows_imports: bool) -> list[str]:
    """Returns the files that were edited or removed, at the paths that they have now.

    With `follows_imports`, a module is compared with the one that this process would import, since a changed
    PYTHONPATH leaves the old file as it was. The side of a pair has its own import path.
    """
    shipped = {
        (f"/{name}", digest_of_text(text)) for plugin in plugins for name, text in plugin.sources.items()
    }
    outdated = []
    for recorded, digest in files.items():
        if any(digest == same and recorded.endswith(name) for name, same in shipped):
            continue
        # A file that was removed is in no bundle, but its folder may be.
        path = Path(on_this_node(recorded))
        path = path if path.exists() else Path(on_this_node(Path(recorded).parent), path.name)
        path = _imported_in_place_of(path) if follows_imports else path
        # A build's products and its whole folder may be cleaned away. Its sources are still compared.
        is_cleaned_away = not path.exists() and (is_shared_library(path) or not path.parent.exists())
        if not is_cleaned_away and digest_of(path) != digest:
            outdated.append(as_on_coordinator(str(path)))
    return sorted(outdated)


def _imported_in_place_of(path: Path) -> Path:
    """Returns the file that an import of this module finds now. For any other file it returns the file itself."""
    is_installed_package = installed_package_of(str(path)) == str(path)
    if path.suffix != ".py" and not is_installed_package:
        return path
    top = path
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top.stem) if top.stem.isidentifier() else None
        if spec and spec.has_location and spec.origin:
            origin = Path(spec.origin).absolute()
            found = origin.parent if spec.submodule_search_locations else origin
            if found.name == top.name:
                return found / path.relative_to(top)
    return path
