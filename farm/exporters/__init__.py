"""The formats of `farm export`: each module here exposes its `EXPORTERS`."""

import functools

from farm.core.discovery import discover
from farm.exporters._base import Exporter


@functools.cache
def exporters() -> dict[str, Exporter]:
    return {exporter.name: exporter for each in discover(__name__, "EXPORTERS") for exporter in each}
