"""Turns cases into jobs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from farm.errors import FarmError
from farm.jobs import Job
from farm.knobs import config_for, config_from_words
from farm.settings import Settings
from farm.worker.backends import backend_named
from farm.workloads import Case, Workload
from registry import Signature, ops
from registry.errors import suggestion
from registry.implementations import implementations

# A rough CPU core. The engine rescales these estimates by what it observes.
_FLOPS_PER_SECOND = 5e10
_BYTES_PER_SECOND = 2e9
_CALLS_PER_CASE = 12
_SECONDS_PER_CASE = 0.08


def estimated_seconds(signature: Signature) -> float:
    call = signature.flops() / _FLOPS_PER_SECOND + signature.bytes() / _BYTES_PER_SECOND
    return _SECONDS_PER_CASE + _CALLS_PER_CASE * call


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
    """One job per case, backend, implementation and repeat. Each repeat gets fresh processes."""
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
                    )


def _stated_config(cases: Sequence[Case], settings: Settings) -> dict[str, Any]:
    return config_from_words(settings.knob, (case.signature for case in cases), settings.backend)


def _implementation_names(op: str, wanted: str | None) -> list[str | None]:
    if wanted != "all":
        return [wanted]
    return list(dict.fromkeys(entry.name for entry in implementations(op))) or [None]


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
        known = {entry.name for op in ops() for entry in implementations(op.name)}
        _check_name("implementation", settings.implementation, sorted(known))


def _check_name(what: str, name: Any, known: Sequence[str]) -> None:
    if name not in known:
        raise FarmError(
            f"unknown {what} {name}{suggestion(name, known) or '; choose from ' + ', '.join(known)}"
        )
