"""Stores a slot's rows in the run, if the slot can reach it."""

import math
import time

from farm.core.errors import FarmError
from farm.core.rows import Row
from farm.engine.messages import Batch
from farm.store.lease import RENEW_SECONDS, claim_location, is_posted
from farm.store.location import Location, open_location
from farm.store.patience import single_attempts
from farm.store.runs.layout import part_location
from farm.store.runs.schema import encode_part

# After a failure the slot leaves the store alone for a while, and for twice as long after each further one.
_FIRST_PAUSE_SECONDS = 60.0


class PartWriter:
    """A PartWriter writes each batch's rows as one Parquet file, which is called a part of the run.

    It never waits out an outage, because its device would be idle. The coordinator writes for it meanwhile.
    On S3 a part costs six requests: one to write it, and the coordinator's two to read it and three to delete it.
    """

    def __init__(self, run: str | None, token: str | None) -> None:
        encode_part([])  # pyarrow loads more of itself on first use, which should not happen in a batch.
        self._address, self._token = run, token or ""
        self._run: Location | None = None
        self._claim_seen_at = self._paused_until = -math.inf
        self._pause = _FIRST_PAUSE_SECONDS
        self._try_to_write({})

    def store(self, batch: Batch, rows: list[Row]) -> bytes | None:
        """Writes the part. If this node cannot, it returns the part for the coordinator to write."""
        assert batch.number is not None
        part = encode_part([row | Row(job=row["job"] + batch.suffix, batch=batch.number) for row in rows])
        return None if batch.may_write and self._try_to_write({batch.number: part}) else part

    def _try_to_write(self, parts: dict[int, bytes]) -> bool:
        if not self._address or time.monotonic() < self._paused_until:
            return False
        try:
            with single_attempts():
                self._run = self._run or open_location(self._address)
                self._check_claim(self._run)
                for batch, part in parts.items():
                    part_location(self._run, batch).write(part)
        except (FarmError, OSError):
            self._paused_until = time.monotonic() + self._pause
            self._pause *= 2
            return False
        self._pause = _FIRST_PAUSE_SECONDS
        return True

    def _check_claim(self, run: Location) -> None:
        """Without the claim, this is another folder of the same name, or our coordinator is gone.

        In an object store one look serves several batches. A part that is written just after the coordinator
        has gone does no harm: the next session has higher batch numbers, and its rows count.
        """
        if run.is_local or time.monotonic() - self._claim_seen_at >= RENEW_SECONDS:
            if not is_posted(claim_location(run, self._token)):
                raise FileNotFoundError("the coordinator's claim is not there")
            self._claim_seen_at = time.monotonic()
