"""What `farm cache build` and `verify` say of each kernel or model."""

from dataclasses import dataclass
from typing import Any

from farm.core.rows import Row
from farm.core.status import OK
from farm.store.cache.lookup import DAMAGED


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A Finding is what `farm cache build` or `farm cache verify` reports for one kernel or model."""

    status: str
    """This has the same values as the column `status` of a run."""
    cache: str | None = None
    """This is `hit` or `miss`. Verifying can also give `stale`, `damaged` or `unproven`."""
    backend: str
    target: str | None = None
    implementation: str | None = None
    config: str = "{}"
    build_s: float | None = None
    file: str
    """This is the input file that names the case, or else the entry's own file."""
    line: int | None = None
    command: str
    message: str | None = None

    @classmethod
    def of_row(cls, row: Row) -> "Finding":
        """Takes the finding from a row, which may leave columns out."""
        known: dict[str, Any] = {name: value for name, value in row.items() if value is not None}
        return cls(**{name: known[name] for name in cls.__dataclass_fields__ if name in known})

    @classmethod
    def damaged(cls, backend: str, file: str, cause: Exception) -> "Finding":
        """Makes the finding for an entry that cannot be read."""
        return cls(status=OK, cache=DAMAGED, backend=backend, file=file, command="", message=str(cause))

    @property
    def where(self) -> str:
        """Returns FILE:LINE, or the file alone if there is no line."""
        return f"{self.file}:{self.line}" if self.line else self.file
