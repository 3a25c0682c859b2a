"""Stores a slot's rows in the run, if the slot can reach it."""

import contextlib

from farm.core.errors import FarmError
from farm.core.rows import Row
from farm.engine.messages import Batch
from farm.store.lease import claim_location
from farm.store.location import Location, open_location, within
from farm.store.runs.reading import part_location
from farm.store.runs.schema import encode_part

_STORE_SECONDS = 20.0


class PartWriter:
    """A PartWriter writes each batch's rows as one Parquet file, which is called a part of the run."""

    def __init__(self, run: str | None, token: str | None) -> None:
        encode_part([])  # pyarrow loads more of itself on first use, which should not happen in a batch.
        self._token = token or ""
        self._run: Location | None = None
        with contextlib.suppress(FarmError, OSError):  # The coordinator will then write for this slot.
            self._run = within(_STORE_SECONDS, lambda: self._if_claimed(open_location(run))) if run else None

    def store(self, batch: Batch, rows: list[Row]) -> bytes | None:
        """Writes the part. If this node cannot, it returns the part for the coordinator to write."""
        assert batch.number is not None
        part = encode_part([row | Row(job=row["job"] + batch.suffix, batch=batch.number) for row in rows])

        def write() -> bytes | None:
            if not (batch.may_write and self._run and (run := self._if_claimed(self._run))):
                return part
            part_location(run, batch.number or 0).write(part)
            return None

        try:
            return within(_STORE_SECONDS, write)
        except OSError:
            self._run = None  # Otherwise every later batch would wait again.
            return part

    def _if_claimed(self, run: Location) -> Location | None:
        """Without the claim, our coordinator is gone and the run may be someone else's."""
        return run if claim_location(run, self._token).exists() else None
