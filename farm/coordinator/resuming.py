"""What a resumed run may keep, and what would make old and new rows incomparable."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from farm.errors import FarmError
from farm.settings import flag
from farm.status import FAILURES, job_status
from farm.store.location import Location
from farm.store.reading import read_rows
from farm.workloads import Case

_SETTINGS_THAT_PICK_CASES = ("max_batch", "implementation", "knob", "tolerance_scale")
# These tell one slot of a kind from the next, and have no bearing on its figures.
_INCIDENTAL = ("host", "cpus", "device_id", "device_memory_bytes", "system")


def check_same_method(run: Location, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Compares two descriptions of a run."""
    if before["plan"] != now["plan"]:
        raise FarmError(f"cannot resume {run}: it was made by farm {before['plan']}, not farm {now['plan']}")
    differences = [
        f"{flag(name)} was {before['settings'].get(name, value)} and is now {value}"
        for name, value in now["settings"].items()
        if name in (*now["measurement"], *_SETTINGS_THAT_PICK_CASES)
        and _plain(before["settings"].get(name, value)) != _plain(value)
    ]
    if dropped := set(before["settings"]["backend"]) - set(now["settings"]["backend"]):
        differences.append(f"--backend {min(dropped)} is now left out")
    if before["settings"]["repeats"] > now["settings"]["repeats"]:
        differences.append(f"--repeats was {before['settings']['repeats']} and may only grow")
    if before.get("tuning_db") != now.get("tuning_db"):
        was = before["settings"].get("tuning_db")
        differences.append(f"--tuning-db was {was}, with other entries" if was else "it had no --tuning-db")
    if before["farm"] != now["farm"]:
        differences.append(f"farm was {before['farm']} and is now {now['farm']}")
    old, new = ({plugin["digest"]: plugin["origin"] for plugin in each["plugins"]} for each in (before, now))
    changed = {(old | new)[digest] for digest in old.keys() ^ new.keys()}
    differences += [f"the plugin {origin} was added, edited or left out" for origin in sorted(changed)]
    if differences:
        raise FarmError(f"cannot resume {run}, as the rows would be incomparable: {'; '.join(differences)}")


def _plain(setting: Any) -> Any:
    """JSON has no tuples."""
    return list(setting) if isinstance(setting, tuple) else setting


def check_same_cases(run: Location, cases: Sequence[Case]) -> None:
    """Cases may be added to a run, but every stored row must still belong to it."""
    counts = {case.key: case.count for case in cases}
    columns = ("key", "count", "command")
    stored = read_rows(run, columns)
    for key, count, command in zip(*(stored[name].to_pylist() for name in columns), strict=True):
        if key not in counts:
            raise FarmError(f"cannot resume {run}: it has cases that these files lack, such as {command}")
        if count != counts[key]:
            raise FarmError(
                f"cannot resume {run}: the count of {command} was {count} and is now {counts[key]}"
            )


def finished_jobs(run: Location, manifest: Mapping[str, Any], *, retry_before_batch: int) -> dict[str, str]:
    """The status of each job that need not run again. Failures in batches below the given one are retried."""
    taken_out = {record["environment"] for record in manifest.get("taken_out", ())}
    columns = ("job", "status", "environment", "batch")
    stored = read_rows(run, columns)
    statuses, retried = defaultdict(list), set()
    for job, status, environment, batch in zip(*(stored[name].to_pylist() for name in columns), strict=True):
        statuses[job].append(status)
        if batch < retry_before_batch or environment in taken_out:
            retried.add(job)
    outcomes = {job: job_status(each) for job, each in statuses.items()}
    return {job: status for job, status in outcomes.items() if not (status in FAILURES and job in retried)}


def environment_difference(
    environment: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]], *, new_kinds_allowed: bool
) -> str | None:
    """Why a slot's rows could not stand beside those of the run's earlier environments."""
    alike = [each for each in earlier if each["kind"] == environment["kind"]]
    if not alike:
        if not earlier or new_kinds_allowed:
            return None
        kinds = ", ".join(sorted({each["kind"] for each in earlier}))
        return f"cannot resume here: the run's device was {kinds}, and this is {environment['kind']}"
    differences = min(
        (
            [
                f"{name} was {each.get(name)} and is now {value}"
                for name, value in environment.items()
                if name not in _INCIDENTAL and each.get(name) != value
            ]
            for each in alike
        ),
        key=len,
    )
    return f"cannot resume here: {'; '.join(differences)}" if differences else None
