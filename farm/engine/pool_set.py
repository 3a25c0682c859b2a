"""The slots of one command: those that measure, and CPU slots that compile ahead for accelerators."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from farm.core.environment import Place
from farm.core.errors import FarmError, log
from farm.core.formatting import first_line
from farm.core.jobs import Compile, Job, Row, kind_suffix
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.status import OK, TIMEOUT
from farm.core.trials import REJECTED
from farm.engine.cluster import Cluster, Connect
from farm.engine.pool import Admission, Pool
from farm.engine.scheduler import MemorySink, Scheduler
from farm.kernels.backends import needs_device
from farm.kernels.devices import device_type
from farm.kernels.plugins import Plugin
from farm.kernels.triton.knobs import triton_knobs
from farm.store.cache.folder import Cache
from farm.store.runs.writing import RunWriter


def on_ray(address: str | None) -> contextlib.AbstractContextManager[Cluster]:
    from farm.engine.ray.connection import connected

    return connected(address)


class PoolSet:
    """The cluster starts when a pool is first needed, and everything ends with `cleanup`."""

    def __init__(
        self,
        settings: Settings,
        plugins: list[Plugin],
        cleanup: contextlib.ExitStack,
        *,
        connect: Connect = on_ray,
        writer: RunWriter | None = None,
    ) -> None:
        self.settings = settings
        self._plugins, self._cleanup, self._connect = plugins, cleanup, connect
        self._writer = writer
        self.admit: Admission | None = None
        self._devices: Pool | None = None
        self._cpus: Pool | None = None
        self._has_usable_cpus = True
        if settings.device != "auto":
            device_type(settings.device)
        if settings.cache:
            Cache.created(settings.cache)

    def devices(self) -> Pool:
        """The slots that --device asks for."""
        if self._devices is None:
            cluster = self._cleanup.enter_context(self._connect(self.settings.address))
            self._devices = Pool(self.settings, self._plugins, cluster, self.admit, self._writer)
            self._cleanup.callback(self._devices.close)
        return self._devices

    def cpus(self) -> Pool:
        """The same slots, unless those are accelerators and the cluster has CPUs to spare."""
        devices = self.devices()
        fleet = devices.fleet
        has_spare_cpus = self._has_usable_cpus and any(map(fleet.spare_cpus, fleet.nodes.values()))
        if not fleet.device.is_accelerator or not has_spare_cpus:
            return devices
        if self._cpus is None:
            settings = replace(self.settings, device="cpu", kind=(), each_kind=False, threads=1)
            self._cpus = Pool(settings, self._plugins, devices.cluster, beside=fleet)
            self._cleanup.callback(self._cpus.close)
        return self._cpus

    def give_up_cpus(self, cause: FarmError) -> None:
        """Closes the CPU slots beside the accelerators, which compile for themselves from now on."""
        log.warning("the GPUs will compile for themselves, as no CPU slot can: %s", first_line(str(cause)))
        self._has_usable_cpus = False
        if self._cpus:
            self._cpus.close()


def collect(pool: Pool, jobs: Sequence[Job], on_progress: ProgressCallback | None) -> list[tuple[Job, Row]]:
    """Runs jobs to the end, and returns each row with its job, in the jobs' order. Nothing is stored."""
    if not jobs:
        return []
    sink = MemorySink()
    # What these jobs pass or fail says nothing of the jobs that come after them.
    records = {slot: (slot.has_passed, slot.failures) for slot in pool.slots}
    for slot in pool.slots:
        slot.failures = []
    Scheduler(jobs, {}, (), pool=pool, sink=sink, on_progress=on_progress).run()
    for slot in pool.slots:
        slot.has_passed, slot.failures = records.get(slot, (False, []))
    by_job = defaultdict(list)
    for name, row in sink.rows.items():
        by_job[name.removesuffix(kind_suffix(row["kind"]))].append(row)
    return [(job, row) for job in jobs for row in by_job[job.id]]


def holds_on_device(job: Job, row: Row) -> bool:
    """Says whether a CPU slot's outcome of compiling for a GPU would be the same on that GPU's slot.

    Any other failure may come from a builder or a function that needs the GPU.
    """
    # Compiling a Triton config also runs the function around it, which is slow on a CPU.
    is_slow_to_compile = (
        row["status"] == TIMEOUT and row.get("cache") == "miss" and not triton_knobs(job.candidate.config)
    )
    return row["status"] == OK or row.get("stop_reason") == REJECTED or is_slow_to_compile


def precompile(
    pools: PoolSet,
    jobs: Sequence[Job],
    *,
    targets: Sequence[str] = (),
    release_gpus: bool = False,
    on_progress: ProgressCallback | None = None,
) -> list[tuple[Job, Row]]:
    """Builds each job's kernel without loading it, in the order given, and says how each went.

    Pass `session.pools`. Only a job's case, `candidate`, `winners` and `kind` count.
    Afterwards, `build` on any slot hits the cache for the same case and config, whatever the task or node.
    A failure is a result, not an exception, and is not cached: leave such a job out of later work.

    Each row comes with its job. It has `status`, `message`, `build_s`, `cache` (`hit` or `miss`) and `binary`,
    which is equal for kernels that run the same code. The last two are None if there is nothing to compile.
    There is one row per job and target: those of the measuring slots, or else `targets` (`rocm:gfx942`).
    Where CPUs measure, they compile too. GPUs compile for a backend that `needs_device`, and what CPU slots
    could not build for them; with `release_gpus` they are given back in the meantime.
    """
    if not jobs:
        return []
    devices = pools.devices()
    by_id: dict[str, Job] = {}

    def compiling(job: Job, place: Place | None = None) -> Job:
        by_id[name := f"compile/{len(by_id)}"] = job
        task = Compile(target=place.target if place else None)
        return replace(job.on(place) if place else job, id=name, task=task, cost=1.0, generation=0)

    on_cpus, on_devices = [], []
    if targets:
        on_cpus = [
            compiling(job, Place(target, "", pools.settings.threads)) for job in jobs for target in targets
        ]
    elif pools.cpus() is devices:
        on_devices = [compiling(job) for job in jobs]
    else:
        kinds = _kinds_of_device(devices, jobs[0])
        for job in jobs:
            places = dict.fromkeys(place for kind, place in kinds.items() if job.kind in (None, kind))
            if not places or any(needs_device(job.on(place).candidate) for place in places):
                on_devices.append(compiling(job))
            else:
                on_cpus += [replace(compiling(job, place), kind=None) for place in places]
        if release_gpus:
            devices.close()
    if targets or not on_cpus:
        done = collect(pools.cpus(), on_cpus, on_progress)
    else:
        done = _compile_beside_devices(pools, on_cpus, on_progress)
        # A job that has no outcome for one of its targets is built again, on the devices that it was meant for.
        settled = {job.id for job, _ in done}
        unsettled = {by_id[job.id].id: by_id[job.id] for job in on_cpus if job.id not in settled}
        done = [(job, row) for job, row in done if by_id[job.id].id not in unsettled]
        on_devices += map(compiling, unsettled.values())
    done += collect(devices, on_devices, on_progress)
    order = {name: index for index, name in enumerate(by_id)}
    return [(by_id[job.id], row) for job, row in sorted(done, key=lambda each: order[each[0].id])]


def _compile_beside_devices(
    pools: PoolSet, jobs: Sequence[Job], on_progress: ProgressCallback | None
) -> list[tuple[Job, Row]]:
    try:
        return [
            (job, row) for job, row in collect(pools.cpus(), jobs, on_progress) if holds_on_device(job, row)
        ]
    except FarmError as cause:
        pools.give_up_cpus(cause)
        return []


def _kinds_of_device(devices: Pool, job: Job) -> dict[str, Place]:
    """Only a slot that has started can tell, so one may have to."""
    if not devices.environments:
        idle = replace(job, task=Compile(is_idle=True), kind=None, generation=0)
        collect(devices, [idle], None)
    return {each.kind: each.place for each in devices.environments}
