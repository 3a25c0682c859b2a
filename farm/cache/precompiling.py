"""Compiles jobs ahead of time, on CPU slots, into the cache that the measuring slots will find them in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from farm.coordinator.pools import Pools, collect, job_id
from farm.jobs import COMPILE, Job
from farm.progress import ProgressCallback
from farm.worker.backends import backend_named

if TYPE_CHECKING:
    from farm.coordinator.pool import Pool


@dataclass(frozen=True)
class Compiled:
    job: Job
    """As it was given."""
    row: dict[str, Any]
    """A result row that no run holds: `status` and `message`, `target`, `backend`, `implementation`, `config`,
    `build_s`, `cache` (`hit` or `miss`), and `binary`, which is equal for kernels that run the same code.
    The last two are None for a backend with nothing to compile, such as eager.
    """


def precompile(
    pools: Pools,
    jobs: Sequence[Job],
    *,
    targets: Sequence[str] = (),
    release_gpus: bool = False,
    on_progress: ProgressCallback | None = None,
) -> list[Compiled]:
    """Builds each job's kernel without loading it, in the order given, and says how each went.

    Pass `session.pools`. Only a job's case, `backend`, `implementation`, `config`, `winners` and `kind` count.
    Afterwards, `build` on any slot hits the cache for the same case and config, whatever the task or node.
    A failure is a result, not an exception, and is not cached: leave such a job out of later work.

    There is one result per job and target: those of the measuring slots, or else `targets` (`rocm:gfx942`).
    Where CPUs measure, they compile too. GPUs compile only for a backend that `needs_device`; with
    `release_gpus` they are given back in the meantime.
    """
    if not jobs:
        return []
    devices = pools.devices()
    by_id: dict[str, Job] = {}

    def compiling(job: Job, place: tuple[str, str] | None = None) -> Job:
        resolved = job.on(*place, pools.settings.threads) if place else job
        by_id[name := f"compile/{len(by_id)}"] = job
        payload = {"target": place[0]} if place else None
        return replace(resolved, id=name, task=COMPILE, cost=1.0, generation=0, payload=payload)

    on_cpus, on_devices = [], []
    if targets:
        on_cpus = [compiling(job, (target, "")) for job in jobs for target in targets]
    elif pools.cpus() is devices:
        on_devices = [compiling(job) for job in jobs]
    else:
        kinds = _kinds_of_device(devices, jobs[0])
        for job in jobs:
            places = dict.fromkeys(place for kind, place in kinds.items() if job.kind in (None, kind))
            backends = {job.on(*place, pools.settings.threads).backend for place in places}
            if not places or any(backend_named(name).needs_device for name in backends):
                on_devices.append(compiling(job))
            else:
                on_cpus += [replace(compiling(job, place), kind=None) for place in places]
        if release_gpus:
            devices.close()
    rows = collect(pools.cpus(), on_cpus, on_progress) + collect(devices, on_devices, on_progress)
    order = {name: index for index, name in enumerate(by_id)}
    return [Compiled(by_id[job_id(row)], row) for row in sorted(rows, key=lambda row: order[job_id(row)])]


def _kinds_of_device(devices: "Pool", job: Job) -> dict[str, tuple[str, str]]:
    """The target and device of each kind. Only a slot that has started can tell, so one may have to."""
    if not devices.environments:
        idle = replace(job, task=COMPILE, kind=None, generation=0, payload={"idle": True})
        collect(devices, [idle], None)
    return {each["kind"]: (each["target"], each["device"]) for each in devices.environments}
