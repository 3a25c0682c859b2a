"""farm's own tuning database."""

from collections.abc import Callable

from farm.commands.export.formats._base import Export, Exporter, Sources
from farm.store.database.formats import ENCODERS

_EXTENSIONS = {"json": (".json",), "csv": (".csv",), "parquet": (".parquet", ".pq")}


def _encoder(name: str) -> Callable[[Sources], Export]:
    return lambda sources: Export(ENCODERS[name](sources.entries), sources.entries)


EXPORTERS = [Exporter(name, _encoder(name), extensions) for name, extensions in _EXTENSIONS.items()]
