"""From what `farm cache` is given (lists, runs, models, a tuning database) to the kernels that are meant."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from farm import plan
from farm.api import loaded
from farm.cache.models import Model
from farm.cache.runs import Kernels, is_run, kernels_of_run
from farm.config import resolve
from farm.database.reading import read_database
from farm.errors import FarmError
from farm.jobs import Job
from farm.plugins import Plugin, plugins_loaded
from farm.settings import Settings
from farm.worker.backends import backend_named, backend_names
from farm.workloads import Case, Workload
from registry import ParseError, parse_command

_TARGETS = {"rocm": r"gfx[0-9a-f]{3,4}", "cuda": r"sm_[0-9]{2,3}[a-z]?", "cpu": r"[a-z0-9_]+-[a-z0-9_]+"}
_UNSTATED = {"backend": ("",), "threads": 0}


@dataclass
class Request:
    settings: Settings
    plugins: list[Plugin]
    targets: list[str]
    jobs: list[Job] = field(default_factory=list)
    """The costliest first."""
    models: list[Model] = field(default_factory=list)
    model_threads: int | None = None
    """None leaves a model the number that the user's program would get."""
    rejected: int = 0


@contextlib.contextmanager
def requested(
    sources: Sequence[str], targets: Sequence[str], config: str | None, flags: Mapping[str, Any]
) -> Iterator[Request]:
    """The plugins stay loaded until exit."""
    stated = resolve(config, flags, **_UNSTATED)
    models = [model for source in sources if (model := Model.named(source))]
    others = [source for source in sources if not Model.named(source)]
    runs = {
        source: kernels_of_run(source, stated.results) for source in others if is_run(source, stated.results)
    }
    lists = [source for source in others if source not in runs]
    if models and targets:
        raise FarmError(f"{models[0]} is compiled for this machine only; leave --target out")
    with contextlib.ExitStack() as stack:
        if lists:
            workload, plugins = stack.enter_context(loaded(lists, stated))
        else:
            workload, plugins = Workload(), stack.enter_context(plugins_loaded(stated.plugin))
        ran = {key: each for run in runs.values() for key, each in run.items()}
        settings = replace(
            stated,
            backend=_backends(stated, ran, is_flag="backend" in flags, cross=bool(targets)),
            threads=stated.threads or next((each.record["threads"] for each in ran.values()), 1),
        )
        request = Request(settings, plugins, [*dict.fromkeys(map(target_named, targets))], models=models)
        request.model_threads = stated.threads or None
        request.rejected = sum(each.rejected for each in workload.inputs)
        if others or (settings.tuning_db and not sources):
            request.jobs = _jobs(
                workload.cases if others else _tuned_cases(settings), list(runs.values()), settings
            )
        yield request


def target_named(text: str) -> str:
    """Such as `rocm:gfx942`, for `gfx942`."""
    for kind, pattern in _TARGETS.items():
        if named := re.fullmatch(f"(?:{kind}:)?({pattern})", text.strip().lower()):
            return f"{kind}:{named[1]}"
    raise FarmError(f"--target takes an architecture such as gfx942, sm_80 or x86_64-avx2, not {text[:60]!r}")


def _backends(stated: Settings, ran: Mapping[str, Kernels], *, is_flag: bool, cross: bool) -> tuple[str, ...]:
    """Those stated, or else those that the runs used, or else every installed compiler."""
    named = () if stated.backend == _UNSTATED["backend"] else stated.backend
    if stated.tuning_db:  # as in farm run, the other cases stay with --backend
        return named or ("eager",)
    if compilers := tuple(name for name in named if backend_named(name).compiles):
        return compilers
    if is_flag:
        raise FarmError(f"the {named[0]} backend compiles nothing, so there is nothing to cache")
    usable = [
        each
        for each in map(backend_named, backend_names())
        if each.compiles and not (cross and each.needs_device)
    ]
    used = {backend for each in ran.values() for backend in each.by_backend}
    chosen = [each for each in usable if each.name in used] or [each for each in usable if each.version()]
    return tuple(each.name for each in chosen or usable)


def _tuned_cases(settings: Settings) -> list[Case]:
    database = read_database(settings.tuning_db or "")
    entries = [each[0] for each in database.by_key.values()]
    return [
        _case({"command": entry.command, "count": entry.count, "file": database.file, "line": number})
        for number, entry in enumerate(entries, 1)
    ]


def _jobs(listed: Sequence[Case], runs: Sequence[Mapping[str, Kernels]], settings: Settings) -> list[Job]:
    cases = {case.key: case for case in listed}
    weights = {case.key: case.count * plan.estimated_seconds(case.signature) for case in listed}
    histories: dict[str, list[Kernels]] = defaultdict(list)
    for kernels in (each for run in runs for each in run.values()):
        case = _case(kernels.record)
        weights[case.key] = kernels.seconds
        if cases.setdefault(case.key, case) is case or case.key in histories:
            histories[case.key].append(kernels)
    ordered = sorted(cases.values(), key=lambda case: -weights[case.key])
    plan.check(Workload(ordered), settings)
    is_chosen_by_flags = settings.tuning_db or settings.knob or settings.implementation
    jobs = []
    for job in plan.measurements(ordered, settings, repeats=[0]):
        history = [] if is_chosen_by_flags else histories.get(job.key, [])
        known = [each.by_backend[job.backend] for each in history if job.backend in each.by_backend]
        if known:
            candidates = dict.fromkeys(candidate for passed in known for candidate in passed)
            jobs += [
                replace(job, implementation=each.implementation or None, config=each.config)
                for each in candidates
            ]
        elif _may_compile(job) and not any(each.is_tuned for each in history):
            jobs.append(job)
    return jobs


def _may_compile(job: Job) -> bool:
    backends = [job.backend, *(each["fields"].get("backend", job.backend) for each in job.winners or ())]
    return any(backend_named(name).compiles for name in backends)


def _case(record: Mapping[str, Any]) -> Case:
    try:
        signature = parse_command(record["command"])[0]
    except ParseError as error:
        where = f"{record['file']}:{record['line']}"
        raise FarmError(f"{where}: {error}; if a plugin adds this op, pass it with --plugin") from None
    return Case(
        signature, signature.key, signature.command(), record["count"], record["file"], record["line"]
    )
