"""Runs the plugins that `farm.kernels.plugin_sources` has read, and names a plugin's own line if it fails."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.kernels.backends import temporary_backends
from farm.kernels.devices import device_types
from farm.kernels.knobs import refuse_secret_knobs
from farm.kernels.native.context import building_for
from farm.kernels.native.extensions.hooks import extensions_intercepted
from farm.kernels.native.refused_builds import importing_plugin
from farm.kernels.neighbours import Neighbours
from farm.kernels.plugin_sources import (
    ENTRY_POINT_GROUP,
    Plugin,
    given_plugins,
    installed_plugins,
    plugin_files,
)
from farm.kernels.problem_sets.loading import register
from farm.store.cache.folder import Cache, cache_root
from registry import ops
from registry.implementations import implementations, temporary_registrations
from registry.source_modules import module_from

_loaded_entry_points: set[str] = set()


@contextlib.contextmanager
def plugins_loaded(files: Sequence[str] | Settings) -> Iterator[list[Plugin]]:
    """Loads the given files, or everything that the settings name, for the duration of the block.

    It also loads the installed plugins, which stay loaded.
    """
    device_types()  # This registers the kinds of target, which a plugin may name.
    if isinstance(files, Settings):
        installed = installed_plugins(may_travel=not files.runs_here)
        given = given_plugins(files, may_travel=not files.runs_here)
    else:
        installed, given = installed_plugins(), plugin_files(files)
    neighbours = neighbours_of(given)
    with _building_at_import(files):
        for plugin in installed:
            load_plugin(plugin, neighbours)
    with (
        _building_at_import(files),
        extensions_intercepted(),
        temporary_registrations(),
        temporary_backends(),
        neighbours.installed(),
    ):
        for plugin in given:
            load_plugin(plugin, neighbours)
        if isinstance(files, Settings):
            refuse_secret_knobs(files.knob)
        try:
            yield installed + given
        except FarmError:
            raise
        except (Exception, SystemExit) as error:
            if where := _last_line_in(error, [*installed, *given]):
                raise FarmError(f"the plugin {where} raised {type(error).__name__}: {error}") from error
            raise


def _building_at_import(files: Sequence[str] | Settings) -> contextlib.AbstractContextManager[object]:
    """What a plugin builds while it is imported goes into the command's cache, where the slots then find it."""
    if not isinstance(files, Settings):
        return contextlib.nullcontext()
    return building_for(cache=Cache(cache_root(files.cache)), seconds=files.build_timeout)


def neighbours_of(plugins: Sequence[Plugin]) -> Neighbours:
    """Returns an importer of the modules that lie beside the plugins' files."""
    neighbours = Neighbours()
    for plugin in plugins:
        if plugin.is_file:
            neighbours.add(Path(plugin.origin).parent, dict(list(plugin.sources.items())[1:]))
    return neighbours


def registrations() -> list[str]:
    """Returns a line for each registered implementation.

    A worker whose list differs from the coordinator's would run the wrong code.
    """
    return sorted(
        f"{entry.op}/{entry.name} (target {entry.target}, level {entry.level})"
        for op in ops()
        for entry in implementations(op.name)
    )


def load_plugin(plugin: Plugin, neighbours: Neighbours) -> None:
    """Runs the plugin. Raises `FarmError`, with the plugin's own line, if that fails."""
    try:
        with extensions_intercepted(), importing_plugin():
            if plugin.problem_set:
                register(plugin.problem_set)
            elif plugin.is_file:
                _execute(plugin, neighbours)
            elif plugin.origin not in _loaded_entry_points:
                _import(plugin.origin)
    except FarmError:
        raise
    except (Exception, SystemExit) as error:
        where = _last_line_in(error, [plugin]) or plugin.origin
        raise FarmError(f"the plugin {where} failed to load: {type(error).__name__}: {error}") from None


def _last_line_in(error: BaseException, plugins: Sequence[Plugin]) -> str | None:
    """Returns the innermost `file:line` of the error's trace that is in a plugin's own code."""
    files = {
        str(Path(plugin.origin).parent / name)
        for plugin in plugins
        if plugin.is_file
        for name in plugin.sources
    }
    packaged = tuple(f"/{name}" for plugin in plugins if not plugin.is_file for name in plugin.sources)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if str(Path(frame.filename)) in files or frame.filename.endswith(packaged):
            return f"{frame.filename}:{frame.lineno}"
    return None


def _import(entry_point: str) -> None:
    """Imports the entry point's module.

    If the entry point names a function without arguments, it is called too.
    """
    entry = importlib.metadata.EntryPoint("", entry_point, ENTRY_POINT_GROUP)
    loaded = entry.load()
    if isinstance(loaded, types.FunctionType) and loaded.__code__.co_argcount == 0:
        loaded()
    _loaded_entry_points.add(entry_point)


def module_name(plugin: Plugin) -> str:
    """Returns a file plugin's name in `sys.modules`. The file's own name could shadow a real module."""
    return f"farm_plugin_{plugin.digest}"


def _execute(plugin: Plugin, neighbours: Neighbours) -> None:
    path, source = Path(plugin.origin), next(iter(plugin.sources.values()))
    before = set(sys.modules)
    if neighbours.holds(path.stem, source):  # Another plugin imports it, and it must run only once.
        sys.modules[module_name(plugin)] = importlib.import_module(path.stem)
    else:
        module_from(source, module_name(plugin), plugin.origin)
    for name in sys.modules.keys() - before:
        spec = vars(sys.modules[name]).get("__spec__") if "." not in name and sys.modules[name] else None
        is_beside = (
            spec and spec.origin and Path(spec.origin).resolve() == path.resolve().parent / f"{name}.py"
        )
        if spec and is_beside and spec.loader is not neighbours:
            del sys.modules[name]
            raise ImportError(f"{name}.py would not reach the workers; import it as `import {name}`")
