"""This module turns the sources of `farm cache` into the jobs that build their kernels.

A source is a command list, a run, a model or a tuning database.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from farm.commands import plan
from farm.commands.cache.passed_kernels import PassedKernels, is_run, read_passed_kernels
from farm.commands.common import load_workload
from farm.core.config import resolve
from farm.core.errors import FarmError
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.engine.case_jobs import estimated_seconds
from farm.engine.native_kernels import NativeHints
from farm.inputs.models import Model
from farm.inputs.workload import Case, Workload
from farm.kernels.backends import backend_named, backend_names
from farm.kernels.native.hints import mentions_native_code
from farm.kernels.plugin_sources import Plugin
from farm.kernels.plugins import plugins_loaded
from farm.store.database.reading import read_database
from registry import ParseError, parse_command

_TARGETS = {"rocm": r"gfx[0-9a-f]{3,4}", "cuda": r"sm_[0-9]{2,3}[a-z]?", "cpu": r"[a-z0-9_]+-[a-z0-9_]+"}
_UNSTATED = {"backend": ("",), "threads": 0}


@dataclass
class Request:
    """A Request holds all that one call of `farm cache` should compile or verify."""

    settings: Settings
    plugins: list[Plugin]
    targets: list[str]
    jobs: list[CaseJob] = field(default_factory=list)
    """The costliest job comes first."""
    models: list[Model] = field(default_factory=list)
    model_threads: int | None = None
    """None gives a model as many threads as the user's program would get."""
    rejected: int = 0


@contextlib.contextmanager
def open_request(
    sources: Sequence[str], targets: Sequence[str], config: str | None, flags: Mapping[str, Any]
) -> Iterator[Request]:
    """Reads the sources, and yields the request. The plugins stay loaded for the block."""
    stated = resolve(config, flags, **_UNSTATED)
    models = [model for source in sources if (model := Model.named(source))]
    others = [source for source in sources if not Model.named(source)]
    runs = {
        source: read_passed_kernels(source, stated.results)
        for source in others
        if is_run(source, stated.results)
    }
    lists = [source for source in others if source not in runs]
    if models and targets:
        raise FarmError(f"{models[0]} is compiled for this machine only; leave --target out")
    with contextlib.ExitStack() as stack:
        if lists:
            workload, plugins = stack.enter_context(load_workload(lists, stated))
        else:
            workload, plugins = Workload(), stack.enter_context(plugins_loaded(stated))
        passed_by_key = {key: kernels for run in runs.values() for key, kernels in run.items()}
        settings = replace(
            stated,
            backend=_choose_backends(
                stated, passed_by_key, plugins, is_flag="backend" in flags, is_cross_compiling=bool(targets)
            ),
            threads=stated.threads or next((kernels.row["threads"] for kernels in passed_by_key.values()), 1),
        )
        request = Request(settings, plugins, [*dict.fromkeys(map(parse_target, targets))], models=models)
        request.model_threads = stated.threads or None
        request.rejected = sum(file.rejected for file in workload.inputs)
        if others or (settings.tuning_db and not sources):
            cases = workload.cases if others else _tuned_cases(settings)
            jobs = _plan_jobs(
                cases,
                list(runs.values()),
                settings,
                NativeHints(plugins),
                names_compiler=any(_compilers_in(stated)),
            )
            request.jobs = plan.isolating_answers(jobs, settings)
        yield request


def parse_target(text: str) -> str:
    """Returns the full name of a target, such as `rocm:gfx942` for `gfx942`."""
    for prefix, pattern in _TARGETS.items():
        if named := re.fullmatch(f"(?:{prefix}:)?({pattern})", text.strip().lower()):
            return f"{prefix}:{named[1]}"
    raise FarmError(f"--target takes an architecture such as gfx942, sm_80 or x86_64-avx2, not {text[:60]!r}")


def _compilers_in(stated: Settings) -> tuple[str, ...]:
    return tuple(name for name in stated.backend if name and backend_named(name).compiles)


def _choose_backends(
    stated: Settings,
    passed_by_key: Mapping[str, PassedKernels],
    plugins: Sequence[Plugin],
    *,
    is_flag: bool,
    is_cross_compiling: bool,
) -> tuple[str, ...]:
    """Returns the stated backends, or else those that the runs used, or else every installed compiler.

    Native code runs under eager, so that backend counts if a plugin may have some.
    """
    named = () if stated.backend == _UNSTATED["backend"] else stated.backend
    if stated.tuning_db:  # As in farm run, a case without a winner stays with --backend.
        return named or ("eager",)
    has_native = any(mentions_native_code(text) for plugin in plugins for text in plugin.sources.values())
    if has_native and (is_flag or _compilers_in(stated)):
        return named
    if compilers := _compilers_in(stated):
        return compilers
    if is_flag:
        raise FarmError(f"the {named[0]} backend compiles nothing, so there is nothing to cache")
    usable = [
        backend
        for backend in map(backend_named, backend_names())
        if backend.compiles and not (is_cross_compiling and backend.needs_device)
    ]
    used = {backend for kernels in passed_by_key.values() for backend in kernels.by_backend}
    chosen = [backend for backend in usable if backend.name in used]
    names = tuple(backend.name for backend in chosen or [backend for backend in usable if backend.version()])
    return (*names, "eager") if has_native else names or tuple(backend.name for backend in usable)


def _tuned_cases(settings: Settings) -> list[Case]:
    database = read_database(settings.tuning_db or "")
    entries = [case_entries[0] for case_entries in database.by_key.values()]
    return [
        _parse_case({"command": entry.command, "count": entry.count, "file": database.file, "line": number})
        for number, entry in enumerate(entries, 1)
    ]


def _plan_jobs(
    listed: Sequence[Case],
    runs: Sequence[Mapping[str, PassedKernels]],
    settings: Settings,
    hints: NativeHints,
    *,
    names_compiler: bool,
) -> list[CaseJob]:
    """Returns the jobs, the costliest first. Unless flags choose, a run's case gets the kernels that passed.

    No backend can trace native code, so a case that has some gets a compiler only if the user or a run names one.
    """
    cases = {case.key: case for case in listed}
    weights = {case.key: case.count * estimated_seconds(case.signature) for case in listed}
    passed_by_key: dict[str, list[PassedKernels]] = defaultdict(list)
    for kernels in chain.from_iterable(run.values() for run in runs):
        case = _parse_case(kernels.row)
        weights[case.key] = kernels.seconds
        # A case that a command list names too gets the usual kernels, and not only the run's.
        if cases.setdefault(case.key, case) is case or case.key in passed_by_key:
            passed_by_key[case.key].append(kernels)
    ordered = sorted(cases.values(), key=lambda case: -weights[case.key])
    plan.check(Workload(ordered), settings)
    is_chosen_by_flags = settings.tuning_db or settings.knob or settings.implementation
    jobs = []
    served: set[tuple[str, str]] = set()
    planned = list(plan.measurements(ordered, settings, repeats=[0]))
    native_only = {
        job.key for job in planned if not names_compiler and hints.may_build(job.op, job.candidate)
    }
    for job in planned:
        earlier = [] if is_chosen_by_flags else passed_by_key.get(job.key, [])
        backend = job.candidate.backend
        known = [kernels.by_backend[backend] for kernels in earlier if backend in kernels.by_backend]
        if known:
            candidates = dict.fromkeys(candidate for passed in known for candidate in passed)
            if (job.key, backend) not in served:  # A case has a job for each of its implementations.
                jobs += [replace(job, candidate=candidate) for candidate in candidates]
            served.add((job.key, backend))
        elif not any(kernels.is_tuned for kernels in earlier):
            jobs += [job] if backend == "eager" or job.winners or job.key not in native_only else []
    # In a fork of its own, a kernel is also called, which finds the builds that start only then.
    return [
        replace(job, is_isolated=True) if any(hints.kernels_of(job)) else job
        for job in jobs
        if _may_compile(job, hints)
    ]


def _may_compile(job: CaseJob, hints: NativeHints) -> bool:
    candidates = [job.candidate, *(winner.candidate for winner in (job.winners or {}).values() if winner)]
    return any(
        backend_named(candidate.backend).compiles or hints.may_build(job.op, candidate)
        for candidate in candidates
    )


def _parse_case(row: Row) -> Case:
    try:
        signature = parse_command(row["command"])[0]
    except ParseError as error:
        where = f"{row['file']}:{row['line']}"
        raise FarmError(f"{where}: {error}; if a plugin adds this op, pass it with --plugin") from None
    return Case.of(signature, row["count"], row["file"], row["line"])
