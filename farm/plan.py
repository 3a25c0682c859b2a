"""Turns cases into jobs."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from farm.database.entry import Entry
from farm.database.reading import Database, read_database
from farm.errors import FarmError
from farm.jobs import Job
from farm.knobs import config_for, config_from_words
from farm.settings import Settings
from farm.vendors import solution_text
from farm.wording import counted
from farm.worker.backends import backend_named
from farm.workloads import Case, Workload
from registry import Signature, ops
from registry.errors import suggestion
from registry.implementations import implementations

log = logging.getLogger("farm")

# A rough CPU core. The engine rescales these estimates by what it observes.
_FLOPS_PER_SECOND = 5e10
_BYTES_PER_SECOND = 2e9
_CALLS_PER_CASE = 12
_SECONDS_PER_CASE = 0.08


def call_seconds(signature: Signature) -> float:
    return signature.flops() / _FLOPS_PER_SECOND + signature.bytes() / _BYTES_PER_SECOND


def estimated_seconds(signature: Signature) -> float:
    return _SECONDS_PER_CASE + _CALLS_PER_CASE * call_seconds(signature)


def case_job(case: Case, position: int, variant: str, **fields: Any) -> Job:
    """A job for a case; `variant` tells it apart from the case's other jobs."""
    signature = case.signature
    if "cost" not in fields:
        fields["cost"] = estimated_seconds(signature)
    return Job(
        id=f"{case.key}/{variant}",
        key=case.key,
        op=signature.op,
        direction=signature.direction,
        dtype=signature.dtype,
        command=case.command,
        count=case.count,
        file=case.file,
        line=case.line,
        position=position,
        **fields,
    )


def measurements(
    cases: Sequence[Case], settings: Settings, repeats: Iterable[int] | None = None
) -> Iterator[Job]:
    """One job per case, backend, implementation and repeat. Each repeat gets fresh processes.

    With --tuning-db a job carries the case's winners, of which `Job.on` picks the one for a device.
    """
    tuned = read_database(settings.tuning_db).by_key if settings.tuning_db else {}
    repeats = list(range(settings.repeats) if repeats is None else repeats)
    chosen = {
        op: _implementation_names(op, settings.implementation) for op in {c.signature.op for c in cases}
    }
    config = _stated_config(cases, settings)
    for position, case in enumerate(cases):
        cost = estimated_seconds(case.signature)
        for backend in settings.backend:
            for name in chosen[case.signature.op]:
                for repeat in repeats:
                    yield case_job(
                        case,
                        position,
                        f"{backend}/{name or ''}/{repeat}",
                        cost=cost,
                        backend=backend,
                        implementation=name,
                        config=config_for(config, backend),
                        repeat=repeat,
                        generation=repeat,
                        winners=_winners(tuned.get(case.key, ()), backend, settings.backend),
                    )


def _winners(entries: Sequence[Entry], backend: str, backends: Sequence[str]) -> list[dict[str, Any]] | None:
    """A winner takes the place of its own backend's job, or of the first backend's if its own is not listed."""

    def changes(entry: Entry) -> dict[str, Any]:
        winner = entry.winner
        replaced = winner.backend if winner.backend in backends else backends[0]
        if replaced != backend or not entry.beats_default:
            return {}
        stored = {"config": winner.config or None, "solution": solution_text(entry.solution)}
        return winner.columns() | stored | {"columns": {"tuned": True}}

    return [{"place": entry.place, "fields": changes(entry)} for entry in entries] or None


def _stated_config(cases: Sequence[Case], settings: Settings) -> dict[str, Any]:
    return config_from_words(settings.knob, (case.signature for case in cases), settings.backend)


def _implementation_names(op: str, wanted: str | None) -> list[str | None]:
    if wanted != "all":
        return [wanted]
    return list(dict.fromkeys(entry.name for entry in implementations(op) if not entry.drop_in)) or [None]


def check(workload: Workload, settings: Settings) -> None:
    """Refuses an empty workload, or a mistyped backend, implementation or knob, before anything starts."""
    if not workload.cases:
        raise FarmError("nothing to run: the input has no command that parses")
    # A cluster's nodes may have what this machine lacks; a node that does not says so in its rows.
    runs_here = (settings.address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    for backend in map(backend_named, settings.backend):
        if runs_here and backend.version() is None:
            raise FarmError(backend.install_hint)
    _stated_config(workload.cases, settings)
    if settings.implementation not in (None, "all"):
        names = {op.name for op in ops()} | {case.signature.op for case in workload.cases}
        known = {entry.name for name in names for entry in implementations(name)}
        _check_name("implementation", settings.implementation, sorted(known))
    if settings.tuning_db:
        _check_database(read_database(settings.tuning_db), workload.cases, settings)


def _check_database(database: Database, cases: Sequence[Case], settings: Settings) -> None:
    if settings.implementation or settings.knob:
        raise FarmError("--tuning-db chooses each case's implementation and knobs; leave those flags out")
    if absent := [case for case in cases if case.key not in database.by_key]:
        log.warning(
            "%s has no entry for %d of %s, which will run the default; the first is at %s:%d",
            *(database.file, len(absent), counted(len(cases), "case"), absent[0].file, absent[0].line),
        )


def _check_name(what: str, name: Any, known: Sequence[str]) -> None:
    if name not in known:
        raise FarmError(
            f"unknown {what} {name}{suggestion(name, known) or '; choose from ' + ', '.join(known)}"
        )
