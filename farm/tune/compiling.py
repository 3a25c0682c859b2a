"""Compiles a wave's newcomers ahead of their races, on slots that would otherwise stand idle."""

import json
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from farm.cache.precompiling import precompile
from farm.coordinator.pools import Pools
from farm.jobs import Job
from farm.progress import Progress
from farm.status import OK
from farm.worker.backends import backend_named

_GROUPS = 4  # the devices wait for the first group alone


def compiled_ahead(
    pools: Pools, races: Sequence[Job], slots: int, targets: Mapping[str, str]
) -> Generator[list[Job], None, None]:
    """Yields the races in groups, each once its kernels are in the cache. `targets` has each kind's target.

    An entrant that did not compile stays in its race, whose `endings` hold what its row is to say.
    """
    if not any(_newcomers(race, on_its_device=True) for race in races):
        yield list(races)
    elif pools.cpus() is not pools.devices():
        yield from _beside_the_devices(pools, races, slots, targets)
    elif len(races) < slots:
        wanted = [job for race in races for job in _newcomers(race, on_its_device=True)]
        yield _with_failures(races, {each.job.id: each.row for each in precompile(pools, wanted)})
    else:  # every slot has a race, and may as well compile for it
        yield list(races)


def _beside_the_devices(
    pools: Pools, races: Sequence[Job], slots: int, targets: Mapping[str, str]
) -> Iterator[list[Job]]:
    """CPU slots work on the later groups while the devices race the earlier."""
    is_over = threading.Event()

    def give_up_if_over(_: Progress) -> None:
        if is_over.is_set():
            raise CancelledError

    def compile_for(group: Sequence[Job]) -> list[Job]:
        by_target: defaultdict[str, list[Job]] = defaultdict(list)
        rows: dict[str, Mapping[str, Any]] = {}
        for race in group:
            by_target[targets[race.kind or ""]] += [
                replace(job, kind=None) for job in _newcomers(race, on_its_device=False)
            ]
        for target, jobs in by_target.items():
            done = precompile(pools, jobs, targets=[target], on_progress=give_up_if_over)
            rows |= {each.job.id: each.row for each in done}
        return _with_failures(group, rows)

    size = max(slots, -(-len(races) // _GROUPS))
    with ThreadPoolExecutor(1) as compiler:
        try:
            yield from compiler.map(compile_for, (races[at : at + size] for at in range(0, len(races), size)))
        finally:
            is_over.set()


def _newcomers(race: Job, *, on_its_device: bool) -> list[Job]:
    assert race.payload
    return [
        replace(
            race,
            id=_name(race, part),
            backend=entrant["backend"],
            implementation=entrant["implementation"],
            config=json.loads(entrant["config"]),
            columns=None,
        )
        for part, entrant in enumerate(race.payload["entrants"])
        if part >= race.payload["seated"]
        and entrant["backend"] != "eager"
        and (on_its_device or not backend_named(entrant["backend"]).needs_device)
    ]


def _name(race: Job, part: int) -> str:
    return f"{race.id}/{race.kind}/{part}"


def _with_failures(races: Sequence[Job], rows: Mapping[str, Mapping[str, Any]]) -> list[Job]:
    def marked(race: Job) -> Job:
        assert race.payload
        found = ((part, rows.get(_name(race, part))) for part in range(len(race.payload["entrants"])))
        endings = {
            str(part): {name: row[name] for name in ("status", "message")}
            for part, row in found
            if row and row["status"] != OK
        }
        return replace(race, payload=race.payload | {"endings": endings})

    return list(map(marked, races))
