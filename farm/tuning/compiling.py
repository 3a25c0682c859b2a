"""Compiles a wave's candidates ahead of their races, on slots that would otherwise stand idle."""

import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace

from farm.core.errors import FarmError
from farm.core.jobs import CaseJob
from farm.core.progress import Progress
from farm.core.rows import Row
from farm.core.status import OK
from farm.core.tasks import Race
from farm.engine.pool_set import PoolSet
from farm.engine.precompiling import holds_on_device, precompile
from farm.kernels.backends import compiles, needs_device

_GROUPS = 4  # the devices wait for the first group alone


def compiled_ahead(
    pools: PoolSet, races: Sequence[CaseJob], slots: int, targets: Mapping[str, str]
) -> Generator[list[CaseJob], None, None]:
    """Yields the races in groups, each once its kernels are in the cache. `targets` has each kind's target.

    An entrant that the compiler refused stays in its race, with its `failure`. One that a CPU slot could not build
    for any other reason is built in its race.
    """
    if not any(_candidates(race, on_its_device=True) for race in races):
        yield list(races)
    elif pools.cpus() is not pools.devices():
        yield from _beside_the_devices(pools, races, slots, targets)
    elif len(races) < slots:
        wanted = [job for race in races for job in _candidates(race, on_its_device=True)]
        yield _with_failures(races, {job.id: row for job, row in precompile(pools, wanted)})
    else:  # every slot has a race, and may as well compile for it
        yield list(races)


def _beside_the_devices(
    pools: PoolSet, races: Sequence[CaseJob], slots: int, targets: Mapping[str, str]
) -> Iterator[list[CaseJob]]:
    """CPU slots work on the later groups while the devices race the earlier."""
    is_over = threading.Event()

    def give_up_if_over(_: Progress) -> None:
        if is_over.is_set():
            raise CancelledError

    def compile_for(group: Sequence[CaseJob]) -> list[CaseJob]:
        by_target: defaultdict[str, list[CaseJob]] = defaultdict(list)
        rows: dict[str, Row] = {}
        for race in group:
            by_target[targets[race.kind or ""]] += [
                replace(job, kind=None) for job in _candidates(race, on_its_device=False)
            ]
        for target, jobs in by_target.items():
            if pools.cpus() is pools.devices():  # the CPU slots were given up, and the devices are racing
                break
            try:
                done = precompile(pools, jobs, targets=[target], on_progress=give_up_if_over)
            except FarmError as cause:
                pools.give_up_cpus(cause)
            else:
                rows |= {job.id: row for job, row in done if holds_on_device(job, row)}
        return _with_failures(group, rows)

    size = max(slots, -(-len(races) // _GROUPS))
    with ThreadPoolExecutor(1) as compiler:
        try:
            yield from compiler.map(compile_for, (races[at : at + size] for at in range(0, len(races), size)))
        finally:
            is_over.set()


def _candidates(race: CaseJob, *, on_its_device: bool) -> list[CaseJob]:
    assert isinstance(race.task, Race)
    return [
        replace(race, id=_name(race, index), candidate=entrant.candidate, stage=None, race=None)
        for index, entrant in enumerate(race.task.entrants)
        if index >= race.task.incumbents
        and compiles(entrant.candidate)
        and (on_its_device or not needs_device(entrant.candidate))
    ]


def _name(race: CaseJob, index: int) -> str:
    return f"{race.id}/{race.kind}/{index}"


def _with_failures(races: Sequence[CaseJob], rows: Mapping[str, Row]) -> list[CaseJob]:
    def marked(race: CaseJob) -> CaseJob:
        assert isinstance(race.task, Race)
        entrants = list(race.task.entrants)
        for index, entrant in enumerate(entrants):
            if (row := rows.get(_name(race, index))) and row["status"] != OK:
                entrants[index] = replace(
                    entrant, failure={"status": row["status"], "message": row["message"]}
                )
        return replace(race, task=replace(race.task, entrants=tuple(entrants)))

    return list(map(marked, races))
