"""This is the plan of a night: measure, measure the doubtful cases again, and record the verdicts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from farm.analysis.case_identity import identity_of
from farm.analysis.gate.case_selector import NamedCases
from farm.analysis.gate.evaluation import GateEvaluation, with_rescaled_controls
from farm.analysis.gate.paired_gate import apply_paired_gate, date_failures
from farm.analysis.gate.series_lookup import (
    check_comparable,
    check_readable,
    choose_series,
    read_baseline,
)
from farm.analysis.judging import measurements
from farm.commands import plan, serving_run
from farm.commands.ci_files import REPORT
from farm.commands.common import Files, load_workload
from farm.commands.night_record import add_to_series, record_night, recorded_verdicts
from farm.commands.two_sides.comparison import build_comparison, measure_sides, prepare_sides
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob, kind_suffix
from farm.core.manifest import RunSetup
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.tasks import Measure
from farm.core.trials import RECHECK
from farm.core.verdicts import Comparison
from farm.engine.cluster import Connect
from farm.engine.pool_set import on_ray
from farm.engine.session import Session, open_session
from farm.inputs.workload import Case
from farm.store.gate.ledger import empty_ledger, read_ledger, verdicts_only
from farm.store.gate.records import (
    VERDICTS_FILE,
)
from farm.store.gate.series import series_named
from farm.store.location import explained, open_location
from farm.store.runs.reading import StoredRun
from farm.store.runs.writing import run_location

_RECHECK_MAX_TIME_FACTOR = 2  # A recheck waits this many times --max-time for the machine to become quiet.


def run_night(
    files: Files, settings: Settings, on_progress: ProgressCallback | None = None, connect: Connect = on_ray
) -> tuple[StoredRun, Comparison]:
    """Measures and judges the cases, adds the night to its series, and returns the run and the verdicts."""
    if settings.base:
        return _run_paired_night(files, settings, on_progress, connect)
    if settings.new or settings.build:
        raise FarmError("--new and --build need a --base to pair the night with")
    with load_workload(files, settings) as (workload, plugins):
        plan.check(workload, settings)
        known_failures = NamedCases(settings.known_failures, settings)
        _check_before_measuring(settings)
        with open_session("nightly", workload, settings, plugins, on_progress, connect) as session:
            serving_run.refuse_unfit_slots(workload, session.pools)
            comparison = recorded_verdicts(session.run) or _measure_and_judge(
                session, workload.cases, known_failures
            )
    return session.run, comparison


def _run_paired_night(
    files: Files, settings: Settings, on_progress: ProgressCallback | None, connect: Connect
) -> tuple[StoredRun, Comparison]:
    """Runs a night whose baseline is the base side, so that the series only keeps the history."""
    _check_before_measuring(settings)
    sides = prepare_sides(settings)
    known_failures = sides.known_failures()
    with measure_sides("nightly", files, sides, on_progress, connect) as (session, measured):
        run, table = session.run, measured.judgement.table
        if not (comparison := recorded_verdicts(run)):
            table = apply_paired_gate(table, known_failures)
            series, _ = choose_series(run.location.parent, run.manifest, table)
            with series.lock():
                number = series.latest()
                previous = read_ledger(series.ledger_file(number)) if number else empty_ledger()
                identity = identity_of(previous.table, table)
                table = date_failures(table, previous.table, identity, run.location.name)
                comparison = replace(build_comparison(run, sides, measured, table), new=run.location.name)
                add_to_series(run, series, comparison, verdicts_only(table), identity)
    return session.run, comparison


def _check_before_measuring(settings: Settings) -> None:
    results = open_location(settings.results)
    if settings.series:
        tonight = RunSetup(settings=settings, environments={}, inputs=[])
        check_comparable(series_named(results, settings.series), tonight)
    else:
        check_readable(results)


def refuse_if_over(settings: Settings) -> None:
    """Refuses --resume for a night that has already written its verdicts and its report."""
    if settings.resume:
        run = run_location(open_location(settings.results), settings.name, resume=True)
        with explained("read", run):
            if (run / VERDICTS_FILE).exists() and (run / REPORT).exists():
                raise FarmError(
                    f"the night {run} is over, so there is nothing to resume; farm compare shows it"
                )


def _measure_and_judge(session: Session, cases: Sequence[Case], known_failures: NamedCases) -> Comparison:
    settings = session.settings
    isolated = plan.isolating_answers(plan.measurements(cases, settings), settings)
    jobs = [replace(job, task=Measure(with_control=True)) for job in isolated]
    session.execute(jobs)
    run, rows = session.run, measurements(session.run)
    if len(kinds := sorted({*rows["kind"], *session.kinds_left_out})) > 1 and not settings.each_kind:
        raise FarmError(
            f"the cluster has {' and '.join(kinds)}, so no two nights would be alike; "
            "use --kind or --each-kind"
        )
    for name in known_failures.absent_from(rows):
        log.warning("known_failures names no case of this run: %s", name)

    series, passed_over = choose_series(run.location.parent, run.manifest, rows)
    with series.lock():
        earlier, ledger = series.latest_header(), read_baseline(series, run.manifest)
        identity = identity_of(ledger.table, rows)
        gate = GateEvaluation(ledger, rows, identity, settings, known_failures)
        if earlier and _control_versions(earlier.run) != _control_versions(run.manifest):
            ledger = with_rescaled_controls(ledger, gate)
            gate = GateEvaluation(ledger, rows, identity, settings, known_failures)
        planned = {job.id: job for job in jobs}
        while len(doubtful := gate.cases_to_recheck()):
            log.info("measuring %s again in a fresh process", counted(len(doubtful), "case"))
            session.execute(_plan_rechecks(doubtful, rows, identity, planned, settings))
            rows = measurements(run)
            gate = GateEvaluation(ledger, rows, identity, settings, known_failures)
        own = plan.own_implementations(cases, settings)
        return record_night(run, series, gate, ledger, identity, own, passed_over)


def _control_versions(run: RunSetup) -> set[str | None]:
    """Returns the versions of the library that runs the control: numpy on a CPU, and torch on a GPU."""
    return {
        environment.numpy if environment.target.startswith("cpu") else environment.torch
        for environment in run.environments.values()
    }


def _plan_rechecks(
    doubtful: pd.DataFrame,
    rows: pd.DataFrame,
    identity: list[str],
    planned: dict[str, CaseJob],
    settings: Settings,
) -> list[CaseJob]:
    """Returns jobs that measure the doubtful cases again, in fresh processes."""
    repeat = int(rows["repeat"].max()) + 1
    first_rows = rows.loc[rows["repeat"] == 0, [*identity, "job"]].astype(object)
    first_jobs = doubtful[[*identity, "quiet_control_us"]].astype(object).merge(first_rows, on=identity)
    jobs = {}
    for job_id, kind, quiet_control_us in first_jobs[["job", "kind", "quiet_control_us"]].itertuples(
        index=False
    ):
        job = planned[job_id.removesuffix(kind_suffix(kind))]
        jobs[job_id] = replace(
            job,
            id=f"{job.id}/{RECHECK}{repeat}",
            repeat=repeat,
            generation=repeat,
            kind=kind if settings.each_kind else None,
            stage=RECHECK,
            task=Measure(
                with_control=True,
                quiet_control_us=float(np.fmin(quiet_control_us, np.inf)),
                max_time_factor=_RECHECK_MAX_TIME_FACTOR,
            ),
        )
    return list(jobs.values())
