"""Moves entries between the coordinator's cache and the slots of a cluster, whose nodes need share no disk.

Each batch brings the entries of its cases, and its reply takes the new ones back. A slot holds on to those
of its last batch alone, so that many batches on one case do not send them again.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from farm.core.errors import FarmError, log
from farm.core.jobs import CaseJob, Job
from farm.core.tasks import Compile, Measure
from farm.store.cache.cached_kernel import backend_of
from farm.store.cache.folder import Cache

Parcel = dict[str, bytes | None]
"""Entries by name; None for one that the slot's last batch had too."""


def may_use(job: Job, name: str) -> bool:
    """Says whether the job may need this cache entry. A race, or a job with winners, may build with any backend."""
    if name.partition("/")[0] not in job.case_keys():
        return False
    if isinstance(job, CaseJob) and isinstance(job.task, Measure | Compile) and not job.winners:
        return backend_of(name) == job.candidate.backend
    return True


class CoordinatorCache:
    """The coordinator's side."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.failure: FarmError | None = None
        """Why a new entry could not be kept."""

    def pack(self, jobs: Sequence[Job], held: set[str]) -> Parcel:
        """`held` names what the slot has, and is brought up to date."""
        parcel: Parcel = {}
        for job in jobs:
            for name in self._cache.names(job.case_keys()):
                if name not in parcel and may_use(job, name):
                    with contextlib.suppress(OSError):  # pruned just now
                        parcel[name] = None if name in held else self._cache.path(name).read_bytes()
                        self._cache.mark_used(name)
        held.clear()
        held.update(parcel)
        return parcel

    def keep(self, entries: Mapping[str, bytes]) -> None:
        for name, data in entries.items():
            try:
                self._cache.put(name, data)
            except FarmError as error:
                if self.failure is None:
                    log.warning("%s", error)
                self.failure = error


class SlotCache:
    """A supervisor's side. Entries are on disk only during a job, in the scratch folder of its process."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}
        self.new: dict[str, bytes] = {}

    def unpack(self, parcel: Mapping[str, bytes | None]) -> None:
        self._entries = {name: self._entries[name] if data is None else data for name, data in parcel.items()}
        self.new = {}

    @contextlib.contextmanager
    def lent(self, job: Job, cache: Cache) -> Iterator[None]:
        for name, data in self._entries.items():
            if may_use(job, name):
                cache.put(name, data)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # the folder goes when its process dies
                for name in cache.names():
                    if (data := cache.path(name).read_bytes()) != self._entries.get(name):
                        self._entries[name] = self.new[name] = data
                    cache.remove(name)
