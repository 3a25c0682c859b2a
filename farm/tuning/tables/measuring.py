"""Races a shortlist of each user's implementation on every case, and makes the tables that rules are fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from farm.core.candidate import Candidate
from farm.core.conditions import condition_of, holds
from farm.core.config_table import ConfigTable, TimedCase
from farm.core.errors import FarmError, log
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.trials import INTERPRETER
from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.tuning.budget import Budget
from farm.tuning.search_log import SearchLog
from farm.tuning.tables.evidence import COLUMNS, Evidence
from farm.tuning.tables.fault_text import warn_of_faults, why_none_is_left
from farm.tuning.tables.jobs import CHECKING, CONTROL, PROBE, TIMING, purpose_of, table_job
from farm.tuning.tables.shortlist import MOST_CONFIGS, best_config, shortlist
from farm.tuning.tables.sizes import untuned_cases
from farm.tuning.tables.subjects import Subject, subjects_in
from registry import flag_defaults

# Each pair is the length of a shortlist, and its races' share of the usual time. The first that fits is used.
_EFFORTS = ((MOST_CONFIGS, 0.2), (MOST_CONFIGS, 0.0), (8, 0.0), (4, 0.0), (2, 0.0))
# Configs that fail are replaced this many times. After that the shortlist only shrinks.
_MOST_REPLACEMENTS = 4
_NOT_SEARCHED = "the search timed none of its configs; if the budget ended first, --resume makes it"


@dataclass
class Findings:
    """Findings holds the tables by kind of device, and the rows in which their races found a config to be faulty."""

    tables: dict[str, list[ConfigTable]] = field(default_factory=dict)
    faults: list[Row] = field(default_factory=list)


class _NoTable(Exception):
    """Its message says why an implementation gets no table."""


def measure_tables(
    session: Session, cases: Sequence[Case], logs: Mapping[tuple[str, str], SearchLog], budget: Budget
) -> Findings:
    """Measures a table for each user's implementation that has several configs, or warns why it has none."""
    findings = Findings()
    subjects = [
        subject for subject in subjects_in(cases, logs, session.settings) if not _is_interpreted(subject)
    ]
    for index, subject in enumerate(subjects):
        measurement = _Measurement(session, subject, budget, 1 / (len(subjects) - index))
        try:
            table, cause = measurement.run(), None
        except _NoTable as refusal:
            cause = refusal
        else:
            findings.tables.setdefault(subject.kind, []).append(table)
        faults = measurement.faults_of_raced()
        findings.faults += faults.values()
        warn_of_faults(subject, faults)
        if cause:
            log.warning("%s has no table of configs, so no rule can be exported for it: %s", subject, cause)
    return findings


def _is_interpreted(subject: Subject) -> bool:
    """Says whether the implementation ran only under Triton's interpreter, which gives no time."""
    rows = (row for own in subject.logs.values() for row in own.rows)
    return not subject.slowdowns and any(
        row.get("timer") == INTERPRETER and row["implementation"] == subject.implementation.name
        for row in rows
    )


class _Measurement:
    """A _Measurement makes one table. Only stored rows decide its next step, so a resumed run repeats nothing."""

    def __init__(self, session: Session, subject: Subject, budget: Budget, share_of_budget: float) -> None:
        self._session, self._subject = session, subject
        self._budget, self._share_of_budget = budget, share_of_budget
        self._attempt = session.writer.first_batch if session.settings.retry_failures else 0
        self._untuned = untuned_cases(subject) if subject.slowdowns else []
        self._declined: dict[str, Case] = {}
        self._executed: set[str] = set()
        self._read_rows()

    def run(self) -> ConfigTable:
        """Returns the table, or raises `_NoTable`."""
        subject = self._subject
        if not subject.slowdowns:
            raise _NoTable(
                why_none_is_left(self._evidence.faults) if self._evidence.faults else _NOT_SEARCHED
            )
        if self._budget.left > 0:
            self._run_controls()
        configs: list[Candidate] = []
        passes = 0
        while True:
            kept = [config for config in configs if config not in self._evidence.faults]
            configs, jobs = self._plan(kept if passes > _MOST_REPLACEMENTS else None)
            if not jobs:
                return self._table(configs)
            # The checks and the untuned sizes go first. They find most faults, and a fault changes the shortlist.
            first = [job for job in jobs if not job.count or CHECKING in job.id]
            faults = len(self._evidence.faults)
            self._execute(first or jobs)
            self._run_controls()
            passes += len(self._evidence.faults) > faults

    def faults_of_raced(self) -> dict[Candidate, Row]:
        """Returns the faults of the configs that had passed a case's search. The summary counts the others."""
        passed = {config for own in self._subject.slowdowns.values() for config in own}
        return {
            config: row
            for config, row in self._evidence.faults.items()
            if config in passed
            or purpose_of(row)
            or any(config in own.set_aside for own in self._subject.logs.values())
        }

    @property
    def _cases(self) -> list[Case]:
        return [
            case for case in (*self._subject.cases, *self._untuned) if case.key not in self._evidence.unusable
        ]

    def _read_rows(self) -> None:
        rows = self._session.run.rows(COLUMNS).to_pylist()
        while True:
            cases = [*self._subject.cases, *self._untuned]
            self._evidence = Evidence(self._subject, cases, rows, self._attempt)
            new = self._evidence.declined - self._declined.keys()
            if not new or not self._subject.slowdowns:
                return
            self._declined |= {case.key: case for case in cases if case.key in new}
            self._untuned = untuned_cases(self._subject, self._declined)

    def _execute(self, jobs: Sequence[CaseJob]) -> None:
        self._executed.update(job.id for job in jobs)
        self._session.execute(jobs)
        self._read_rows()

    def _run_controls(self) -> None:
        """Finds out whether the configs are to blame for a case that none has passed.

        If they failed, the op's own kernel runs. If they declined, other configs are tried.
        """
        control, jobs = self._subject.control, []
        for case in self._cases:
            if control and self._evidence.is_in_doubt(case.key):
                jobs.append(self._job(CONTROL, case, [control]))
            elif others := self._evidence.unasked(case):
                jobs.append(self._job(PROBE, case, others))
        if new := [job for job in jobs if job.id not in self._executed]:
            self._execute(new)

    def _job(self, purpose: str, case: Case, configs: Sequence[Candidate], share: float = 0.0) -> CaseJob:
        return table_job(self._subject, purpose, case, configs, share, self._attempt)

    def _plan(self, only: list[Candidate] | None) -> tuple[list[Candidate], list[CaseJob]]:
        """Returns the longest shortlist that the budget allows, and the jobs that it still needs."""
        seconds = max(self._budget.left, 0.0) * self._budget.slots
        for effort in _EFFORTS:
            count, share = effort
            configs = (
                shortlist(self._subject, self._cases, self._evidence.faults, count) if only is None else only
            )
            if not configs:
                raise _NoTable(why_none_is_left(self._evidence.faults))
            jobs = [*self._checking_jobs(configs), *self._timing_jobs(configs, share)]
            if sum(job.cost for job in jobs) <= seconds * (
                1 if effort == _EFFORTS[-1] else self._share_of_budget
            ):
                break
        else:
            raise _NoTable("the budget ended before it was measured; --resume makes it")
        for job in jobs:
            if job.id in self._executed and CHECKING in job.id:
                raise _NoTable(
                    "time ran out during its checks; --resume with a longer --winner-check-time makes it"
                )
            if job.id in self._executed:
                raise _NoTable(
                    f"its configs could not be timed together on {job.command}; try --resume --retry-failures"
                )
        return configs, jobs

    def _allowed(self, case: Case, configs: Sequence[Candidate]) -> list[Candidate]:
        return [config for config in configs if self._subject.allows(case.signature, config)]

    def _entrants(self, case: Case, configs: Sequence[Candidate]) -> list[Candidate]:
        """Returns the configs that the case allows, and the best one of its own search."""
        allowed, best = (
            self._allowed(case, configs),
            best_config(self._subject, case.key, self._evidence.faults),
        )
        return sorted({*allowed, best}) if allowed and best else allowed

    def _timing_jobs(self, configs: Sequence[Candidate], share: float) -> list[CaseJob]:
        return [
            self._job(TIMING, case, entrants, share)
            for case in self._cases
            if (entrants := self._entrants(case, configs)) and not self._evidence.times_us(case.key, entrants)
        ]

    def _checking_jobs(self, configs: Sequence[Candidate]) -> list[CaseJob]:
        """Gives each config a winner's further checks on the cheapest case that allows it, a listed one if possible."""
        cheapest = sorted(self._cases, key=lambda case: (not case.count, self._subject.call_seconds(case)))
        unchecked, jobs = [config for config in configs if config not in self._evidence.checked], []
        for case in cheapest:
            if allowed := self._allowed(case, unchecked):
                jobs.append(self._job(CHECKING, case, allowed))
                unchecked = [config for config in unchecked if config not in allowed]
        return jobs

    def _table(self, configs: Sequence[Candidate]) -> ConfigTable:
        subject, listed = self._subject, {case.key for case in self._subject.cases}
        configs = [config for config in configs if config in self._evidence.checked]
        searched = {key for key, own in subject.logs.items() if own.tried}
        timed = []
        for case in self._cases:
            if entrants := self._entrants(case, configs):
                times = self._evidence.times_us(case.key, entrants)
                assert times
                timed.append(
                    TimedCase(
                        command=case.command,
                        flags=dict(case.signature.flags()),
                        count=case.count or 1,
                        is_tuned=case.key in listed,
                        is_between=case.key in listed - searched,
                        times_us=tuple(
                            _rounded(times[config]) if config in times else None for config in configs
                        ),
                        best_us=_rounded(min(times.values())),
                    )
                )
            elif subject.some_configs(case.signature):
                log.warning(
                    "%s: no config that was right on every case is allowed for %s", subject, case.command
                )
        if all(row.is_tuned for row in timed):
            log.warning(
                "%s was checked only at the listed sizes, as no other size of its cases could be run", subject
            )
        if self._declined:
            example = next(iter(self._declined.values())).command
            advice = "a rule gives a config there too, unless where= forbids it"
            log.warning("%s declines some cases with any config, such as %s; %s", subject, example, advice)
        if not timed:
            raise _NoTable(why_none_is_left(self._evidence.faults))
        first = subject.cases[0].signature
        try:
            conditions = tuple(
                condition_of(subject.implementation, config.config, first) for config in configs
            )
            for row in timed:
                if [holds(text, row.flags) for text in conditions] != [us is not None for us in row.times_us]:
                    raise _NoTable(f"no condition on the flags says what its where= does for {row.command}")
        except FarmError as error:
            raise _NoTable(str(error)) from None
        return ConfigTable(
            op=subject.op,
            direction=subject.direction,
            backend=subject.backend,
            implementation=subject.implementation.name,
            configs=tuple(config.config for config in configs),
            conditions=conditions,
            flag_defaults=dict(flag_defaults(first)),
            cases=tuple(timed),
        )


def _rounded(time_us: float) -> float:
    return float(f"{time_us:.5g}")
