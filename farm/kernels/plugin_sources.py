"""Reads the source of plugins without running it, so that a node with no shared disk can load the same code."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec
from pathlib import Path

from farm.core.bundles import Bundle
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.kernels.needs import Needs, needs_of, variables_of
from farm.kernels.neighbours import with_neighbours
from farm.kernels.problem_sets.files import SetFiles, read_set

ENTRY_POINT_GROUP = "farm.plugins"
MAX_PLUGIN_BYTES = 16 << 20


@dataclass(frozen=True)
class Plugin:
    """A Plugin holds the source of a user's file, an installed entry point or a problem set."""

    origin: str
    """This is a file's path, or an entry point's value."""
    sources: dict[str, str]
    """This has the text of each module, by its path below the import root.

    The plugin's own file comes first.
    """
    is_file: bool
    problem_set: SetFiles | None = None
    needs: Needs | None = field(default=None, compare=False)
    """Plugin files that are read together share this. It is not looked for if the plugin stays on this machine."""

    @property
    def bundles(self) -> tuple[Bundle, ...]:
        """These files reach a node before the plugin is loaded there."""
        return (self.needs.bundle,) if self.needs and self.needs.bundle.paths else ()

    @property
    def digest(self) -> str:
        """Returns a short digest of all the plugin's source."""
        return hashlib.sha256(json.dumps(self.sources, sort_keys=True).encode()).hexdigest()[:12]


def installed_plugins(*, may_travel: bool = True) -> list[Plugin]:
    """Reads the plugins that installed packages declare as entry points."""
    values = sorted({entry.value for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)})
    plugins = [Plugin(value, _installed_sources(value), is_file=False) for value in values]
    return with_needs(plugins) if may_travel else plugins


def plugin_files(files: Sequence[str], *, may_travel: bool = True) -> list[Plugin]:
    """Reads plugin files and their neighbours, without running them."""
    distinct = {Path(file).resolve(): file for file in files}.values()
    plugins = [Plugin(file, with_neighbours(Path(file), _read), is_file=True) for file in distinct]
    return with_needs(plugins) if may_travel else plugins


def given_plugins(settings: Settings, *, may_travel: bool = True) -> list[Plugin]:
    """Reads the problem sets, plugins and solutions that the settings name, without running them.

    Problem sets come first, because a plugin may add an implementation to one of their problems.
    """
    problems = [read_set(origin, are_solutions=False) for origin in dict.fromkeys(settings.problems)]
    solutions = [
        read_set(origin, are_solutions=True, problems=problems)
        for origin in dict.fromkeys(settings.solutions)
    ]
    files = plugin_files(settings.plugin, may_travel=False)
    plugins = [*map(plugin_of_set, problems), *files, *map(plugin_of_set, solutions)]
    return with_needs(plugins) if may_travel else plugins


def plugin_of_set(files: SetFiles) -> Plugin:
    """Returns the plugin that registers a set's problems or solutions."""
    return Plugin(files.origin, files.texts, is_file=False, problem_set=files)


def with_needs(plugins: Sequence[Plugin]) -> list[Plugin]:
    """Returns the plugins with what each needs on another machine. Finding that means searching folders."""
    files = [plugin for plugin in plugins if plugin.is_file and not plugin.needs]
    of_files = _needs_of_files(files) if files else None
    return [
        plugin if plugin.needs else replace(plugin, needs=of_files if plugin.is_file else _needs_of(plugin))
        for plugin in plugins
    ]


def _needs_of_files(plugins: Sequence[Plugin]) -> Needs:
    folders = [(Path(os.path.abspath(plugin.origin)).parent, plugin.sources) for plugin in plugins]
    return needs_of(
        f"the files of {', '.join(plugin.origin for plugin in plugins)}",
        {folder / name: text for folder, sources in folders for name, text in sources.items()},
        sorted(
            {folder / Path(name).parts[0] for folder, sources in folders for name in sources if "/" in name}
        ),
    )


def _needs_of(plugin: Plugin) -> Needs | None:
    """Returns the needs of a problem set or an installed plugin."""
    if plugin.problem_set:
        return variables_of(plugin.origin, plugin.problem_set.python().values())
    if not (plugin.sources and (place := _place_of(plugin.origin))):
        return None
    texts = {place.parent / name: text for name, text in plugin.sources.items()}
    needs = needs_of(f"the package of the plugin {plugin.origin}", texts, [place])
    return replace(needs, import_roots={**needs.import_roots, place.stem: str(place.parent)})


def top_name_of(entry_point: str) -> str:
    """Returns the name of the entry point's top-level module."""
    return entry_point.partition(":")[0].partition(".")[0].strip()


def top_module_of(entry_point: str) -> ModuleSpec | None:
    """Returns the spec of the entry point's top-level module, or None if it is not installed."""
    return importlib.util.find_spec(top_name_of(entry_point))


def has_same_source(installed: Plugin) -> bool:
    """Says whether this machine has the same source installed as the plugin holds."""
    return _installed_sources(installed.origin) == installed.sources


def _place_of(entry_point: str) -> Path | None:
    """Returns the folder or the file of the entry point's top-level module."""
    if (spec := top_module_of(entry_point)) is None:
        return None
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).absolute()


def _installed_sources(entry_point: str) -> dict[str, str]:
    if (place := _place_of(entry_point)) is None:
        return {}
    files = [place] if place.suffix == ".py" else []
    return _read(sorted(place.rglob("*.py")) if place.is_dir() else files, place.parent)


def _read(paths: Sequence[Path], root: Path) -> dict[str, str]:
    try:
        if sum(path.stat().st_size for path in paths) > MAX_PLUGIN_BYTES:
            raise FarmError(f"the plugin at {paths[0]} has over {MAX_PLUGIN_BYTES >> 20} MiB of source")
        return {
            path.relative_to(root).as_posix(): importlib.util.decode_source(path.read_bytes())
            for path in paths
        }
    except OSError as error:
        raise FarmError(f"cannot read the plugin {error.filename}: {error.strerror}") from None
    except (SyntaxError, UnicodeDecodeError):
        raise FarmError(f"the plugin at {paths[0]} is not UTF-8 Python source") from None
