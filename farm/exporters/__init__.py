"""The formats of `farm export`: each module here exposes its `EXPORTERS`."""

import functools
import importlib
import pkgutil

from farm.exporters._base import Exporter


@functools.cache
def exporters() -> dict[str, Exporter]:
    modules = [each.name for each in pkgutil.iter_modules(__path__) if not each.name.startswith("_")]
    found = [importlib.import_module(f"{__name__}.{module}").EXPORTERS for module in modules]
    return {exporter.name: exporter for each in found for exporter in each}
