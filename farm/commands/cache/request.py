"""From what `farm cache` is given (lists, runs, models, a tuning database) to the jobs that build their kernels."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any

import pyarrow.parquet as pq

from farm.commands import plan
from farm.commands.common import load_workload
from farm.core.candidate import Candidate
from farm.core.config import resolve
from farm.core.errors import FarmError
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.core.status import OK
from farm.engine.case_jobs import estimated_seconds
from farm.inputs.models import Model
from farm.inputs.workload import Case, Workload
from farm.kernels.backends import backend_named, backend_names
from farm.kernels.plugins import Plugin, plugins_loaded
from farm.store.database.reading import read_database
from farm.store.location import explained, open_location
from farm.store.runs.reading import MANIFEST, RESULTS, find_run
from farm.tuning.outcomes import outcomes
from registry import ParseError, parse_command

_TARGETS = {"rocm": r"gfx[0-9a-f]{3,4}", "cuda": r"sm_[0-9]{2,3}[a-z]?", "cpu": r"[a-z0-9_]+-[a-z0-9_]+"}
_UNSTATED = {"backend": ("",), "threads": 0}
_COLUMNS = (
    *("key", "command", "count", "file", "line", "threads"),
    *("backend", "implementation", "config", "status", "median_us"),
)


@dataclass
class Kernels:
    """A run's kernels for one case that are worth caching: those that passed, or a tuning run's winners."""

    record: Row
    """A row that passed."""
    seconds: float = 0.0
    """Count times the quickest time."""
    by_backend: dict[str, list[Candidate]] = field(default_factory=dict)
    """Empty for a backend on which nothing passed."""
    is_tuned: bool = False


def is_run(source: str, results: str) -> bool:
    path = os.path.expanduser(source)
    if "://" in source or os.path.isdir(path) or path.endswith(".parquet") or PurePath(path).name == MANIFEST:
        return True
    if source == "-" or os.path.exists(path):
        return False
    return not PurePath(source).suffix or os.path.isdir(os.path.join(results, source))


def kernels_of_run(source: str, results: str) -> dict[str, Kernels]:
    """By key. Cases on which nothing passed are left out."""
    winners = None
    if _is_lone_file(source):
        rows = _rows_of_file(source)
    else:
        run = find_run(source, results)
        rows = run.rows(_COLUMNS).to_pylist()
        if run.is_tuning:
            winners = {(outcome.key, outcome.winner) for outcome in outcomes(run)}
    passed = sorted(
        (row for row in rows if row["status"] == OK), key=lambda row: row["median_us"] or float("inf")
    )
    if not passed:
        raise FarmError(f"{source} has no row that passed, so there is nothing to cache")
    cases: dict[str, Kernels] = {}
    for row in passed:
        case = cases.setdefault(row["key"], Kernels(row, row["count"] * (row["median_us"] or 0) / 1e6))
        case.is_tuned = winners is not None
        if winners is None or (row["key"], Candidate.in_row(row)) in winners:
            case.by_backend.setdefault(row["backend"], []).append(Candidate.in_row(row))
    for row in rows:
        if row["key"] in cases:
            cases[row["key"]].by_backend.setdefault(row["backend"], [])
    return cases


def _is_lone_file(source: str) -> bool:
    """Results that were copied out of their run's folder."""
    if not source.endswith(".parquet"):
        return False
    file = open_location(source)
    with explained("read", file):
        return file.name != RESULTS or not (file.parent / MANIFEST).exists()


def _rows_of_file(source: str) -> list[Row]:
    file = open_location(source)
    with explained("read", file), file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        if missing := set(_COLUMNS) - set(parquet.schema_arrow.names):
            hint = "; a tuning database goes after --tuning-db" * ("verdict" in parquet.schema_arrow.names)
            raise FarmError(f"{file} is not a run's results: it has no column {min(missing)}{hint}")
        return parquet.read(list(_COLUMNS), use_threads=False).to_pylist()


@dataclass
class Request:
    settings: Settings
    plugins: list[Plugin]
    targets: list[str]
    jobs: list[CaseJob] = field(default_factory=list)
    """The costliest first."""
    models: list[Model] = field(default_factory=list)
    model_threads: int | None = None
    """None gives a model as many threads as the user's program would get."""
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
            workload, plugins = stack.enter_context(load_workload(lists, stated))
        else:
            workload, plugins = Workload(), stack.enter_context(plugins_loaded(stated))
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
    for prefix, pattern in _TARGETS.items():
        if named := re.fullmatch(f"(?:{prefix}:)?({pattern})", text.strip().lower()):
            return f"{prefix}:{named[1]}"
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


def _jobs(listed: Sequence[Case], runs: Sequence[Mapping[str, Kernels]], settings: Settings) -> list[CaseJob]:
    cases = {case.key: case for case in listed}
    weights = {case.key: case.count * estimated_seconds(case.signature) for case in listed}
    ran: dict[str, list[Kernels]] = defaultdict(list)
    for kernels in (each for run in runs for each in run.values()):
        case = _case(kernels.record)
        weights[case.key] = kernels.seconds
        if cases.setdefault(case.key, case) is case or case.key in ran:
            ran[case.key].append(kernels)
    ordered = sorted(cases.values(), key=lambda case: -weights[case.key])
    plan.check(Workload(ordered), settings)
    is_chosen_by_flags = settings.tuning_db or settings.knob or settings.implementation
    jobs = []
    for job in plan.measurements(ordered, settings, repeats=[0]):
        earlier, backend = [] if is_chosen_by_flags else ran.get(job.key, []), job.candidate.backend
        known = [each.by_backend[backend] for each in earlier if backend in each.by_backend]
        if known:
            candidates = dict.fromkeys(candidate for passed in known for candidate in passed)
            jobs += [replace(job, candidate=each) for each in candidates]
        elif _may_compile(job) and not any(each.is_tuned for each in earlier):
            jobs.append(job)
    return jobs


def _may_compile(job: CaseJob) -> bool:
    candidates = [job.candidate, *(each.candidate for each in (job.winners or {}).values() if each)]
    return any(backend_named(each.backend).compiles for each in candidates)


def _case(record: Mapping[str, Any]) -> Case:
    try:
        signature = parse_command(record["command"])[0]
    except ParseError as error:
        where = f"{record['file']}:{record['line']}"
        raise FarmError(f"{where}: {error}; if a plugin adds this op, pass it with --plugin") from None
    return Case(
        signature, signature.key, signature.command(), record["count"], record["file"], record["line"]
    )
