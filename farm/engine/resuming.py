"""Decides which rows a resumed run may keep, and refuses changes that make old and new rows incomparable."""

import socket
from collections import defaultdict
from collections.abc import Callable, Sequence

import pyarrow as pa

from farm.core.environment import Environment
from farm.core.errors import FarmError
from farm.core.jobs import Job
from farm.core.loaded_files import files_of
from farm.core.manifest import Manifest
from farm.core.settings import setting_differences
from farm.core.status import FAILURES, OK, job_status
from farm.core.tasks import FindOutdatedFiles
from farm.core.trials import RANGE
from farm.engine.pool import SlotPool
from farm.engine.unstored_jobs import collect_value
from farm.inputs.workload import Case
from farm.kernels.outdated_files import bundle_of_loaded, outdated_files
from farm.kernels.plugin_sources import Plugin
from farm.store.location import Location
from farm.store.runs.writing import RunWriter

_MOST_NAMED = 5
_CASE_COLUMNS = ["key", "count", "command", "stage"]
_FILE_COLUMNS = ["loaded_files", "host", "software"]
_JOB_COLUMNS = ["job", "status", "environment"]
_SETTINGS_THAT_PICK_CASES = (
    "max_batch",
    "implementation",
    "knob",
    "tolerance_scale",
    "values",
    "base",
    "new",
    "build",
)


def check_same_method(run: Location, before: Manifest, now: Manifest) -> None:
    """Raises `FarmError` if the run was measured with other settings, plugins or another farm."""
    if before.plan != now.plan:
        raise FarmError(f"cannot resume {run}: it was made by farm {before.plan}, not farm {now.plan}")
    was, stated = before.settings, now.settings
    differences = setting_differences(was, stated, (*now.measurement, *_SETTINGS_THAT_PICK_CASES))
    if dropped := set(was.backend) - set(stated.backend):
        differences.append(f"--backend {min(dropped)} is now left out")
    if was.repeats > stated.repeats:
        differences.append(f"--repeats was {was.repeats} and may only grow")
    if before.tuning_db != now.tuning_db:
        text = f"--tuning-db was {was.tuning_db}, with other entries"
        differences.append(text if was.tuning_db else "it had no --tuning-db")
    if before.farm != now.farm:
        differences.append(f"farm was {before.farm} and is now {now.farm}")
    old, new = ({plugin.digest: plugin.origin for plugin in manifest.plugins} for manifest in (before, now))
    changed = {(old | new)[digest] for digest in old.keys() ^ new.keys()}
    differences += [f"the plugin {origin} was added, edited or left out" for origin in sorted(changed)]
    if differences:
        raise FarmError(f"cannot resume {run}, as the rows would be incomparable: {'; '.join(differences)}")


def jobs_to_keep(
    writer: RunWriter,
    cases: Sequence[Case],
    plugins: Sequence[Plugin],
    slots: Callable[[], SlotPool],
    *,
    retry_failures: bool,
) -> dict[str, str]:
    """Returns the status of each job that need not run again, or raises `FarmError` if the rows are outdated.

    The rows are read once, so those that are checked are exactly those that are kept.
    """
    assert writer.previous
    stored = writer.read_rows([*_CASE_COLUMNS, *_FILE_COLUMNS, *_JOB_COLUMNS])
    _check_same_cases(writer.location, stored, cases)
    _check_same_files(writer.location, stored, plugins, slots)
    return _finished_jobs(stored, writer.previous, retry_failures=retry_failures)


def _check_same_cases(run: Location, stored: pa.Table, cases: Sequence[Case]) -> None:
    """Raises `FarmError` if a stored row belongs to none of the cases. Adding cases is allowed."""
    counts = {case.key: case.count for case in cases}
    for key, count, command, stage in zip(*(stored[name].to_pylist() for name in _CASE_COLUMNS), strict=True):
        if stage == RANGE:
            continue
        if key not in counts:
            raise FarmError(f"cannot resume {run}: it has cases that these files lack, such as {command}")
        if count != counts[key]:
            raise FarmError(
                f"cannot resume {run}: the count of {command} was {count} and is now {counts[key]}"
            )


def _check_same_files(
    run: Location, stored: pa.Table, plugins: Sequence[Plugin], slots: Callable[[], SlotPool]
) -> None:
    """Raises `FarmError` if a file that a stored row's kernel loaded has changed since.

    Only the nodes can tell that for rows from another machine, so those are checked on one of the `slots`.
    """
    versions: dict[tuple[bool, bool], set[tuple[str, str]]] = defaultdict(set)
    for row in stored.select(_FILE_COLUMNS).group_by(_FILE_COLUMNS).aggregate([]).to_pylist():
        is_from_here, is_of_side = row["host"] == socket.gethostname(), bool(row["software"])
        versions[is_from_here, is_of_side].update(files_of(row).items())
    for (is_from_here, is_of_side), items in versions.items():
        files = dict(items)
        # A file that the rows have in two versions was edited while they were measured.
        outdated = sorted({path for path, digest in items if files[path] != digest})
        if is_from_here:
            outdated += outdated_files(files, plugins, follows_imports=not is_of_side)
        elif files:
            task = FindOutdatedFiles(files=files, follows_imports=not is_of_side)
            job = Job(id="outdated files", task=task, bundles=(bundle_of_loaded(files, plugins),))
            reply, found = collect_value(slots(), job)
            if reply["status"] != OK:
                raise FarmError(
                    f"cannot resume {run}, as its files could not be compared: {reply['message']}"
                )
            outdated += found
        if outdated:
            raise FarmError(
                f"cannot resume {run}: its kernels loaded {', '.join(dict.fromkeys(outdated[:_MOST_NAMED]))}, "
                "which has changed since, so the stored rows are of other code. Give the run a new --name."
            )


def _finished_jobs(stored: pa.Table, manifest: Manifest, *, retry_failures: bool) -> dict[str, str]:
    """A failed job runs again if the user asks for that, or if its device was taken out."""
    taken_out = {device.environment for device in manifest.taken_out}
    statuses, retried = defaultdict(list), set()
    for job, status, environment in zip(*(stored[name].to_pylist() for name in _JOB_COLUMNS), strict=True):
        statuses[job].append(status)
        if retry_failures or environment in taken_out:
            retried.add(job)
    outcomes = {job: job_status(job_statuses) for job, job_statuses in statuses.items()}
    return {job: status for job, status in outcomes.items() if not (status in FAILURES and job in retried)}


def environment_difference(
    environment: Environment, earlier: Sequence[Environment], *, new_kinds_allowed: bool
) -> str | None:
    """Returns why a slot's rows would not be comparable with the run's earlier rows, or None."""
    alike = [known for known in earlier if known.kind == environment.kind]
    if not alike:
        if not earlier or new_kinds_allowed:
            return None
        kinds = ", ".join(sorted({known.kind for known in earlier}))
        return f"cannot resume here: the run's device was {kinds}, and this is {environment.kind}"
    differences = min(map(environment.differences, alike), key=len)
    return f"cannot resume here: {'; '.join(differences)}" if differences else None
