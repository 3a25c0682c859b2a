"""One night: measure, measure the doubtful cases again, and record the verdicts."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from farm import plan
from farm.coordinator.session import Session
from farm.errors import FarmError
from farm.jobs import MEASURE_BESIDE_CONTROL, Job
from farm.regress import changes
from farm.regress.choosing import check_comparable, check_readable, choose_series, identity_of
from farm.regress.evidence import RECHECK, measurements
from farm.regress.gate import Look, with_rescaled_controls
from farm.regress.history import Series, series_named
from farm.regress.judging import COLUMNS, case_verdicts
from farm.regress.ledger import Ledger, empty_ledger, read_ledger, write_ledger
from farm.regress.naming import NamedCases
from farm.regress.records import VERDICTS_FILE, write_verdicts
from farm.regress.settling import command_of, repeats_needed
from farm.regress.statistics import CALM
from farm.regress.verdicts import Comparison
from farm.settings import Settings
from farm.store.location import explained, open_location
from farm.store.reading import StoredRun
from farm.store.writing import run_location
from farm.wording import counted
from farm.workloads import Case

log = logging.getLogger("farm")

_PATIENCE = 2  # a recheck waits this many times --max-time for the machine to calm down
_REMEMBERED = ("settings", "environments", "plugins", "inputs")


def check_before_measuring(settings: Settings) -> None:
    results = open_location(settings.results)
    if settings.series:
        manifest = {"settings": vars(settings), "environments": {}}
        check_comparable(series_named(results, settings.series), manifest)
    else:
        check_readable(results)
    if settings.resume:
        run = run_location(results, settings.name, resume=True)
        with explained("read", run):
            if (run / VERDICTS_FILE).exists():
                raise FarmError(
                    f"the night {run} is over, so there is nothing to resume; farm compare shows it"
                )


def run_night(session: Session, cases: Sequence[Case], known: NamedCases) -> Comparison:
    settings = session.settings
    jobs = [replace(job, task=MEASURE_BESIDE_CONTROL) for job in plan.measurements(cases, settings)]
    session.execute(jobs)
    run, rows = session.run, measurements(session.run)
    if len(kinds := sorted(rows["kind"].unique())) > 1 and not settings.each_kind:
        raise FarmError(
            f"cases were shared between {' and '.join(kinds)}, so no two nights would be alike; "
            "use --kind or --each-kind"
        )
    for name in known.absent_from(rows):
        log.warning("known_failures names no case of this run: %s", name)

    series, identity = choose_series(run.location.parent, run.manifest, rows), identity_of(run.manifest)
    with series.held():
        number = series.latest()
        ledger = read_ledger(series.entry(number)) if number else empty_ledger()
        look = Look(ledger, rows, identity, settings, known)
        if number and _control_version(ledger.header["run"]) != _control_version(run.manifest):
            ledger = with_rescaled_controls(ledger, look)
            look = Look(ledger, rows, identity, settings, known)
        planned = {job.id: job for job in jobs}
        while len(doubtful := look.wanting_more()):
            log.info("measuring %s again in a fresh process", counted(len(doubtful), "case"))
            session.execute(_rechecks(doubtful, rows, identity, planned, settings))
            rows = measurements(run)
            look = Look(ledger, rows, identity, settings, known)
        return _record(run, series, number + 1, ledger, look)


def _control_version(manifest: Mapping[str, Any]) -> set[str]:
    """A CPU's control is numpy's code, and a GPU's is torch's."""
    return {
        str(each.get("numpy" if each["target"].startswith("cpu") else "torch"))
        for each in manifest["environments"].values()
    }


def _rechecks(
    doubtful: pd.DataFrame,
    rows: pd.DataFrame,
    identity: list[str],
    planned: dict[str, Job],
    settings: Settings,
) -> list[Job]:
    repeat = int(rows["repeat"].max()) + 1
    first_rows = rows.loc[rows["repeat"] == 0, [*identity, "job"]].astype(object)
    found = doubtful[[*identity, "calm_us"]].astype(object).merge(first_rows, on=identity)
    jobs = {}
    for job_id, kind, calm_us in found[["job", "kind", "calm_us"]].itertuples(index=False):
        job = planned[job_id.removesuffix(f"@{kind}")]
        jobs[job_id] = replace(
            job,
            id=f"{job.id}/{RECHECK}{repeat}",
            repeat=repeat,
            generation=repeat,
            kind=kind if settings.each_kind else None,
            columns={"stage": RECHECK},
            payload={"calm_us": None if np.isnan(calm_us) else calm_us, "patience": _PATIENCE},
        )
    return list(jobs.values())


def _record(run: StoredRun, series: Series, number: int, before: Ledger, look: Look) -> Comparison:
    manifest, night = run.manifest, run.location.name
    remembered = {name: manifest[name] for name in _REMEMBERED}
    header = {"night": night, "created": manifest["created"], "identity": identity_of(manifest)}
    after = look.ledger(look.verdicts(night), header | {"run": remembered})
    min_effect, earlier = manifest["settings"]["min_effect"], before.header.get("run", manifest)
    repeats = repeats_needed(look.judgement, min_effect)
    comparison = Comparison(
        base="its baseline",
        new=night,
        min_effect=min_effect,
        cases=case_verdicts(after.table),
        changes=changes.changes(changes.conditions(earlier), changes.conditions(manifest)),
        notes=_notes(run, series, number, look),
        settle=[command_of("nightly", manifest, "--repeats", str(repeats))] if repeats else [],
    )
    previous = [before.header["night"], before.header["created"]] if before.header else None
    # The verdicts go first: they mark the night as over, so it can never enter the series twice.
    write_verdicts(
        run.location, after.table[COLUMNS], comparison, series=series.name, entry=number, previous=previous
    )
    write_ledger(series.entry(number), after)
    return comparison


def _notes(run: StoredRun, series: Series, number: int, look: Look) -> list[str]:
    notes = []
    if number == 1:
        notes.append(f"This is the first night of the series {series.name}, and sets its baseline.")
    found = look.judgement.estimate
    machine = found.machine[np.isfinite(found.change)]
    if len(machine) and (slowdown := np.median(machine)) > CALM:
        notes.append(
            f"The machine ran {np.exp(slowdown):.2f}x slower than at the baseline, which can hide a regression. "
            f"If that is for good: farm accept {shlex.quote(str(run.location))} --all"
        )
    if run.rejected_lines:
        notes.append(
            f"{counted(run.rejected_lines, 'line')} of the input did not parse, which fails the night."
        )
    return notes
