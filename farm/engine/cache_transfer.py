"""Moves cache entries between the coordinator and the slots of a cluster, whose nodes may share no disk.

Each batch carries the entries of its cases, and its reply carries the new entries back. A slot keeps only the
entries of its last batch. That is enough to avoid sending them again for many batches on one case.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from farm.core.errors import FarmError, log
from farm.core.jobs import CaseJob, Job
from farm.core.tasks import Compile, Measure
from farm.store.cache.cached_kernel import backend_of
from farm.store.cache.folder import Cache

Parcel = dict[str, bytes | None]
"""A Parcel maps entry names to their bytes. The value is None if the slot's last batch had the entry too."""


def may_use(job: Job, name: str) -> bool:
    """Says whether the job may need this cache entry. A race, or a job with winners, may build with any backend."""
    if name.partition("/")[0] not in job.case_keys():
        return False
    if isinstance(job, CaseJob) and isinstance(job.task, Measure | Compile) and not job.winners:
        return backend_of(name) == job.candidate.backend
    return True


class CoordinatorCache:
    """A CoordinatorCache sends cache entries to slots, and stores the new entries that come back."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.failure: FarmError | None = None
        """This is the last error from storing a new entry."""

    def pack(self, jobs: Sequence[Job], held: set[str]) -> Parcel:
        """Returns the entries that the jobs may need.

        `held` names the entries that the slot has, and is updated.
        """
        parcel: Parcel = {}
        for job in jobs:
            for name in self._cache.names(job.case_keys()):
                if name not in parcel and may_use(job, name):
                    with contextlib.suppress(OSError):  # The entry may just have been pruned.
                        parcel[name] = None if name in held else self._cache.path(name).read_bytes()
                        self._cache.mark_used(name)
        held.clear()
        held.update(parcel)
        return parcel

    def keep(self, entries: Mapping[str, bytes]) -> None:
        """Stores the entries that a slot has compiled. Only the first failure is logged."""
        for name, data in entries.items():
            try:
                self._cache.put(name, data)
            except FarmError as error:
                if self.failure is None:
                    log.warning("%s", error)
                self.failure = error


class SlotCache:
    """A SlotCache holds a supervisor's cache entries in memory.

    They are on disk only during a job, in the scratch folder of the worker.
    """

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}
        self.new: dict[str, bytes] = {}

    def unpack(self, parcel: Mapping[str, bytes | None]) -> None:
        """Replaces the held entries with those of a new batch."""
        self._entries = {name: self._entries[name] if data is None else data for name, data in parcel.items()}
        self.new = {}

    @contextlib.contextmanager
    def lend(self, job: Job, cache: Cache) -> Iterator[None]:
        """Puts the job's entries in `cache` during the block, and then collects the new entries from it."""
        for name, data in self._entries.items():
            if may_use(job, name):
                cache.put(name, data)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # The folder is removed if its worker dies.
                for name in cache.names():
                    if (data := cache.path(name).read_bytes()) != self._entries.get(name):
                        self._entries[name] = self.new[name] = data
                    cache.remove(name)
