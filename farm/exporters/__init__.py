"""These are the formats of `farm export`. Each module here exposes its `EXPORTERS`."""

import functools

from farm.core.discovery import discover
from farm.exporters._base import Exporter


@functools.cache
def exporters() -> dict[str, Exporter]:
    """Returns every exporter by its name."""
    return {exporter.name: exporter for group in discover(__name__, "EXPORTERS") for exporter in group}
