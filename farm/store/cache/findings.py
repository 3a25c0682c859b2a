"""What `farm cache build` and `verify` say of each kernel or model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.core.status import OK
from farm.store.cache.lookup import DAMAGED


@dataclass(frozen=True, kw_only=True)
class Finding:
    status: str
    """As in a run's rows."""
    cache: str | None = None
    """`hit` or `miss`; when verifying, also `stale`, `damaged` or `unproven`."""
    backend: str
    target: str | None = None
    implementation: str | None = None
    config: str = "{}"
    build_s: float | None = None
    file: str
    """The list that names the case, or else the entry's own file."""
    line: int | None = None
    command: str
    message: str | None = None

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> "Finding":
        """Takes the finding from a row, which may leave columns out."""
        return cls(**{name: row[name] for name in cls.__dataclass_fields__ if row.get(name) is not None})

    @classmethod
    def damaged(cls, backend: str, file: str, cause: Exception) -> "Finding":
        return cls(status=OK, cache=DAMAGED, backend=backend, file=file, command="", message=str(cause))

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file
