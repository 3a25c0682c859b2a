"""The formats of `farm export`: each module here exposes its `EXPORTERS`."""

import functools

from farm.core.discovery import discovered
from farm.exporters._base import Exporter


@functools.cache
def exporters() -> dict[str, Exporter]:
    return {exporter.name: exporter for each in discovered(__name__, "EXPORTERS") for exporter in each}
