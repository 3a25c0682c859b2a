"""These exporters write farm's own tuning database."""

from collections.abc import Callable

from farm.core.errors import FarmError
from farm.core.formatting import counted
from farm.exporters._base import NOT_OURS, Export, Exporter, Sources
from farm.store.database.formats import ENCODERS
from farm.store.database.reading import MAX_DATABASE_BYTES, decode_database
from farm.store.location import Location

_EXTENSIONS = {"json": (".json",), "csv": (".csv",), "parquet": (".parquet", ".pq")}


def _make_encoder(name: str) -> Callable[[Sources], Export]:
    return lambda sources: Export(ENCODERS[name](sources.entries), sources.entries)


def _describe_loss(file: Location, exported: Export) -> str | None:
    try:
        before = decode_database(file.start(MAX_DATABASE_BYTES), str(file)).entries
    except FarmError:
        return NOT_OURS
    lost = {(entry.place, entry.key) for entry in before} - {
        (entry.place, entry.key) for entry in exported.entries
    }
    return (
        f"it has {counted(len(lost), 'other case')}, which naming it as a source would keep" if lost else None
    )


EXPORTERS = [
    Exporter(name, _make_encoder(name), extensions, loses=_describe_loss)
    for name, extensions in _EXTENSIONS.items()
]
