"""The slots of one command: those that measure, and beside GPUs, CPU slots that compile for them."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from farm.cache.store import Cache
from farm.jobs import Job
from farm.plugins import Plugin
from farm.progress import ProgressCallback
from farm.settings import Settings

if TYPE_CHECKING:
    from farm.coordinator.pool import Admission, Pool


class Pools:
    """Ray starts when a pool is first needed, and everything ends with `cleanup`."""

    def __init__(
        self,
        settings: Settings,
        plugins: list[Plugin],
        cleanup: contextlib.ExitStack,
        admit: "Admission" = lambda identity, environment: None,
        run: str | None = None,
        token: str | None = None,
    ) -> None:
        self.settings = settings
        self._plugins, self._cleanup = plugins, cleanup
        self._admit, self._run, self._token = admit, run, token
        self._devices: Pool | None = None
        self._cpus: Pool | None = None
        if settings.cache:
            Cache.created(settings.cache)

    def devices(self) -> "Pool":
        """The slots that --device asks for."""
        from farm.cluster.connection import connected

        if self._devices is None:
            embedded = self._cleanup.enter_context(connected(self.settings.address))
            self._devices = self._new(self.settings, embedded, self._admit, run=self._run, token=self._token)
        return self._devices

    def cpus(self) -> "Pool":
        """The same slots, unless those are GPUs and the cluster has CPUs to spare."""
        from farm.coordinator.fleet import spare_cpus

        devices = self.devices()
        if not devices.fleet.gpu or not any(map(spare_cpus, devices.fleet.nodes.values())):
            return devices
        if self._cpus is None:
            settings = replace(self.settings, device="cpu", kind=(), each_kind=False, threads=1)
            self._cpus = self._new(
                settings, devices.fleet.embedded, lambda identity, environment: None, beside_gpus=True
            )
        return self._cpus

    def _new(self, settings: Settings, embedded: bool, admit: "Admission", **options: Any) -> "Pool":
        from farm.coordinator.pool import Pool

        pool = Pool(settings, self._plugins, embedded=embedded, admit=admit, **options)
        self._cleanup.callback(pool.close)
        return pool


def collect(pool: "Pool", jobs: Sequence[Job], on_progress: ProgressCallback | None) -> list[dict[str, Any]]:
    """Runs jobs to the end, and returns their rows in the jobs' order instead of storing them."""
    from farm.coordinator.engine import Engine

    if not jobs:
        return []
    sink = _Memory()
    # What these jobs pass or fail says nothing of the jobs that come after them.
    records = {slot: (slot.has_passed, slot.failures) for slot in pool.slots}
    for slot in pool.slots:
        slot.failures = []
    Engine(jobs, {}, (), pool=pool, writer=sink, settings=pool.settings, on_progress=on_progress).run()
    for slot in pool.slots:
        slot.has_passed, slot.failures = records.get(slot, (False, []))
    order = {job.id: index for index, job in enumerate(jobs)}
    return sorted(sink.rows.values(), key=lambda row: order[job_id(row)])


def job_id(row: dict[str, Any]) -> str:
    """With --each-kind, a row's job ends in its kind."""
    return row["job"].removesuffix(f"@{row['kind']}")


class _Memory:
    """Takes the place of a run's writer, for jobs with one row each."""

    def __init__(self) -> None:
        self.manifest: dict[str, Any] = {}
        self.rows: dict[str, dict[str, Any]] = {}
        self._numbers = itertools.count()

    def update(self, **changes: Any) -> None:
        self.manifest.update(changes)

    def next_batch(self) -> int:
        return next(self._numbers)

    def write_part(self, batch: int, part: bytes) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pq.ParquetFile(pa.BufferReader(part)).read(use_threads=False)
        self.rows.update((row["job"], row) for row in table.to_pylist())
