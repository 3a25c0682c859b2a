"""`farm cache verify`"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from farm.cache.entry import Entry, backend_of
from farm.cache.findings import Finding
from farm.cache.lookup import DAMAGED, MISS, Miss, sound_entry
from farm.cache.models import inspect_model, verify_model
from farm.cache.planning import Request
from farm.cache.store import Cache
from farm.coordinator.pools import Pools, collect
from farm.jobs import VERIFY, Job
from farm.progress import ProgressCallback
from farm.status import OK


def verify_entries(
    cache: Cache, request: Request, on_progress: ProgressCallback | None = None
) -> list[Finding]:
    """Whether each entry would be found here, or on the stated target that it was built for."""
    findings, jobs = [], []
    for name in cache.names():
        file = str(cache.path(name))
        try:
            jobs.append(_job_for(name, sound_entry(cache, name), file, request.targets))
        except Miss as miss:
            findings.append(
                Finding(
                    status=OK,
                    cache=DAMAGED,
                    backend=backend_of(name),
                    file=file,
                    command="",
                    message=str(miss),
                )
            )
    findings += _looked_up(jobs, request, on_progress)
    return findings + [
        inspect_model(cache, name, request.settings.build_timeout) for name in cache.models.names()
    ]


def verify_sources(
    cache: Cache, request: Request, on_progress: ProgressCallback | None = None
) -> list[Finding]:
    """Whether everything that `farm cache build` would compile for the request is there."""
    settings = request.settings
    jobs = [
        replace(job.on(target, "", settings.threads), payload={"target": target}) if target else job
        for job in request.jobs
        for target in request.targets or [""]
    ]
    return _looked_up(jobs, request, on_progress) + [
        verify_model(cache, model, request.model_threads, settings.build_timeout) for model in request.models
    ]


def _job_for(name: str, entry: Entry, file: str, targets: Sequence[str]) -> Job:
    stored = entry.ingredients
    return Job(
        **{field: stored[field] for field in ("key", "backend", "implementation", "config")},
        id=name,
        cost=1.0,
        op="",
        direction="",
        dtype="",
        command=entry.command,
        count=1,
        file=file,
        line=0,
        position=0,
        payload={"entry": name, "target": stored["target"] if stored["target"] in targets else None},
    )


def _looked_up(jobs: Sequence[Job], request: Request, on_progress: ProgressCallback | None) -> list[Finding]:
    if not jobs:
        return []
    jobs = [replace(job, id=f"verify/{index}", task=VERIFY, cost=1.0) for index, job in enumerate(jobs)]
    with contextlib.ExitStack() as cleanup:
        rows = collect(Pools(request.settings, request.plugins, cleanup).devices(), jobs, on_progress)
    # What cannot even be looked up or loaded, such as the entry of a plugin that is absent, is a miss too.
    rows = [row if row["status"] == OK else row | {"cache": MISS} for row in rows]
    return [Finding.of_row(row) for row in rows if row["cache"]]
