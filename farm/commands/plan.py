"""Turns cases into jobs."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.errors import FarmError, check_choice, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob, Winner
from farm.core.settings import Settings
from farm.engine.case_jobs import case_job, estimated_seconds, stated_config
from farm.inputs.workload import Case, Workload
from farm.kernels.backends import backend_named
from farm.kernels.knobs import config_for
from farm.store.database.reading import Database, read_database
from farm.store.vendors import solution_text
from registry import ops
from registry.implementations import REFERENCE, implementations


def measurements(
    cases: Sequence[Case], settings: Settings, repeats: Iterable[int] | None = None, *, one_each: bool = False
) -> Iterator[CaseJob]:
    """One job per case, backend, implementation and repeat. Each repeat gets fresh processes.

    With --tuning-db a job carries the case's winners, of which `CaseJob.on` picks the one for a device.
    """
    database = read_database(settings.tuning_db) if settings.tuning_db else None
    repeats = list(range(settings.repeats) if repeats is None else repeats)
    is_contest = bool(settings.solutions) and not (one_each or settings.tuning_db)
    chosen = {
        op: _implementation_names(op, settings.implementation or ("all" if is_contest else None))
        for op in {c.signature.op for c in cases}
    }
    config = stated_config(cases, settings)
    candidate_of = functools.cache(
        lambda backend, name: Candidate.of(backend, name, config_for(config, backend))
    )
    for position, case in enumerate(cases):
        cost = estimated_seconds(case.signature)
        tuned = _winners(database, case) if database else {}
        for backend in settings.backend:
            for name in chosen[case.signature.op]:
                for repeat in repeats:
                    yield case_job(
                        case,
                        position,
                        f"{backend}/{name}/{repeat}",
                        cost=cost,
                        candidate=candidate_of(backend, name),
                        repeat=repeat,
                        generation=repeat,
                        winners=_for_backend(tuned, backend, settings.backend) or None,
                    )


def _winners(database: Database, case: Case) -> dict[Place, Winner | None]:
    """An entry for the case comes before a range, also where it keeps the default."""
    found: dict[Place, Winner | None] = {
        place: Winner(case.key, case.command, entry.winner, searched_key=entry.key)
        for place, entry in database.ranges_for(case.signature).items()
    }
    for place, entry in database.entries_for(case.signature).items():
        winner = Winner(entry.key, entry.command, entry.winner, solution_text(entry.solution))
        found[place] = winner if entry.beats_default else None
    return found


def _for_backend(
    winners: Mapping[Place, Winner | None], backend: str, backends: Sequence[str]
) -> dict[Place, Winner | None]:
    """A winner takes the place of its own backend's job, or of the first backend's if its own is not listed."""

    def suits(own: str) -> bool:
        return backend == (own if own in backends else backends[0])

    return {
        place: each if each and suits(each.candidate.backend) else None for place, each in winners.items()
    }


def _implementation_names(op: str, wanted: str | None) -> list[str]:
    if wanted != "all":
        return [wanted or ""]
    return list(dict.fromkeys(each.name for each in implementations(op) if not each.drop_in)) or [""]


def check(workload: Workload, settings: Settings, *, is_elsewhere: bool = False) -> None:
    """Refuses an empty workload, or a mistyped backend, implementation or knob, before anything starts.

    What `is_elsewhere` runs in another Python environment, with backends of its own.
    """
    if not workload.cases:
        raise FarmError("nothing to run: the input has no command that parses")
    for backend in map(backend_named, settings.backend):
        if settings.runs_here and not is_elsewhere and backend.version() is None:
            raise FarmError(backend.install_hint)
    stated_config(workload.cases, settings)
    if settings.implementation not in (None, "all"):
        names = {op.name for op in ops()} | {case.signature.op for case in workload.cases}
        known = {each.name for name in names for each in implementations(name)}
        check_choice(settings.implementation, sorted(known), "unknown implementation")
    if settings.tuning_db:
        _check_database(read_database(settings.tuning_db), workload.cases, settings)


def point_out_idle_implementations(
    cases: Sequence[Case], settings: Settings, *, one_each: bool = False
) -> None:
    """A problem's default is its reference, which is rarely what its author wants timed."""
    if settings.implementation or settings.tuning_db or settings.knob:
        return
    for op in dict.fromkeys(case.signature.op for case in cases):
        names = [each.name for each in implementations(op)]
        if names[:1] == [REFERENCE] and names[1:]:
            advice = "NAME times one of" if one_each else "all adds"
            log.warning("%s runs its reference; --implementation %s %s", op, advice, ", ".join(names[1:]))


def _check_database(database: Database, cases: Sequence[Case], settings: Settings) -> None:
    if settings.implementation or settings.knob:
        raise FarmError("--tuning-db chooses each case's implementation and knobs; leave those flags out")
    if absent := [case for case in cases if not _winners(database, case)]:
        log.warning(
            "%s has no entry for %d of %s, which will run the default; the first is at %s:%d",
            *(database.file, len(absent), counted(len(cases), "case"), absent[0].file, absent[0].line),
        )
