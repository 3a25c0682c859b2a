"""This module measures cases on two sides, and adds pairs of processes for the cases that are undecided."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.pairing import PAIR_COLUMNS, PairedJudgement, judge_pairs, pair_job_id, paired_rows
from farm.commands import plan
from farm.commands.common import Files, check_paths, read_input
from farm.commands.two_sides.declared import with_declared
from farm.commands.two_sides.matching import (
    JobPair,
    SideJobs,
    match_sides,
    plan_side,
    with_default,
    without_counterpart,
)
from farm.commands.two_sides.sides import SidePlan
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.trials import BASE, NEW
from farm.core.verdicts import UNDECIDED
from farm.engine.cluster import Connect
from farm.engine.pairs import CANNOT_START, WRONG_CODE, Pair, SideCode, SideKernel
from farm.engine.session import Session, open_session
from farm.inputs.workload import Workload
from farm.kernels.plugin_sources import given_plugins
from farm.kernels.plugins import plugins_loaded
from farm.stats.across_pairs import looks
from farm.store.runs.schema import SCHEMA
from registry import RegistryError

VerdictFilter = Callable[[pd.DataFrame], pd.Series]
"""This says, for each row of a table of verdicts, whether to keep measuring its case."""


class SideCannotStart(FarmError):
    """This is raised when a side's process cannot start. `role` says which side it was."""

    def __init__(self, message: str, role: str) -> None:
        super().__init__(message)
        self.role = role


@dataclass(frozen=True)
class PairedResults:
    """PairedResults holds the rows of all pairs of one comparison, and the verdicts drawn from them."""

    judgement: PairedJudgement
    rows: pd.DataFrame
    own: Collection[str] = ()
    """These are the user's implementations that the new side should have run."""


def _is_undecided(table: pd.DataFrame) -> pd.Series:
    return table["verdict"] == UNDECIDED


class _StoredPairs:
    """_StoredPairs keeps the rows that a session has stored, so that each look reads only the new parts."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._table = SCHEMA.empty_table().select([*PAIR_COLUMNS, "position"])

    def rows_of(self, jobs: Collection[str]) -> pd.DataFrame:
        """Returns the latest rows of these jobs, in the order in which a run is read."""
        new = pa.Table.from_pylist(self._session.new_rows(self._table.column_names), self._table.schema)
        ran_again = pc.is_in(self._table["job"], new["job"].combine_chunks())
        self._table = pa.concat_tables([self._table.filter(pc.invert(ran_again)), new])
        order = [(column, "ascending") for column in ("position", "repeat", "job")]
        return paired_rows(self._table.sort_by(order).select(list(PAIR_COLUMNS)), jobs)


class PairRunner:
    """A PairRunner measures a session's cases on two sides. It can do so many times, with different code."""

    def __init__(self, session: Session, job_pairs: Sequence[JobPair], own: Collection[str] = ()) -> None:
        """Takes each kernel's plain job on the base side and on the new, and the user's implementations."""
        self.session, self._job_pairs, self.own = session, job_pairs, own
        self._stored = _StoredPairs(session)

    def for_subject(self, subject: str) -> "PairRunner":
        """Returns a runner of the pairs whose new side asks for this implementation, so one for each case."""
        runner = copy.copy(self)  # A session gives each row only once, so its runners share what was read.
        runner._job_pairs = [jobs for jobs in self._job_pairs if jobs[1].candidate.implementation == subject]
        return runner

    def measure(
        self,
        base: SideCode,
        new: SideCode,
        *,
        name: str = "pair",
        keys: Collection[str] | None = None,
        needs_more_pairs: VerdictFilter = _is_undecided,
    ) -> PairedResults:
        """Adds pairs of processes for each case while `needs_more_pairs` says so, up to --max-pairs.

        `name` tells this measurement from the run's others. With `keys`, only those cases are measured.
        """
        session, settings = self.session, self.session.settings
        job_pairs = [jobs for jobs in self._job_pairs if keys is None or jobs[0].key in keys]
        planned: set[str] = set()
        pairs_done = 0

        def read_rows() -> pd.DataFrame:
            _check_own_code(rows := self._stored.rows_of(planned))
            # A node may be the first on which the base side cannot start. That must not read as a fix.
            _check_started(rows[rows["stage"].isin([BASE])])
            return rows

        for pairs_wanted in looks(settings.max_pairs):
            for pair in range(pairs_done, pairs_wanted):
                jobs = [
                    _make_pair_job(base_job, new_job, base, new, f"{name}/{pair}", pair)
                    for base_job, new_job in job_pairs
                ]
                planned.update(job.id for job in jobs)
                if pair == 0:
                    # A side that cannot start should cost one job, and not one for each case.
                    session.execute([quickest := min(jobs, key=lambda job: job.cost)])
                    _check_started(read_rows())
                    jobs.remove(quickest)
                session.execute(jobs)
                if pair == 0:
                    first = judge_pairs(read_rows(), settings)
                    job_pairs = _select_cases(job_pairs, first, _was_timed) + [
                        (with_default(base_job), new_job)
                        for base_job, new_job in _select_cases(
                            job_pairs, first, without_counterpart(first, self.own)
                        )
                    ]
            rows, pairs_done = read_rows(), pairs_wanted
            judgement = judge_pairs(rows, settings)
            job_pairs = _select_cases(
                job_pairs, judgement, lambda table: _was_timed(table) & needs_more_pairs(table)
            )
            if not job_pairs:
                break
            if keys is None and pairs_wanted < settings.max_pairs:
                log.info("%s still open after %d pairs", counted(len(job_pairs), "case"), pairs_wanted)
        return PairedResults(judgement, rows, self.own)


def _was_timed(table: pd.DataFrame) -> pd.Series:
    return table["ratio"].notna()


def _select_cases(
    job_pairs: Sequence[tuple[CaseJob, CaseJob]], judgement: PairedJudgement, wanted: VerdictFilter
) -> list[tuple[CaseJob, CaseJob]]:
    """Returns the job pairs of the cases whose verdicts pass the filter."""
    table = judgement.table.assign(subject=judgement.subjects)[wanted(judgement.table)]
    # A winner from a database may have another backend than its job.
    has_one_backend = len({new.candidate.backend for _, new in job_pairs}) == 1
    backends = [""] * len(table) if has_one_backend else table["backend"]
    kept = set(zip(table["key"], table["subject"], backends, strict=True))
    return [
        (base, new)
        for base, new in job_pairs
        if (new.key, new.candidate.implementation, "" if has_one_backend else new.candidate.backend) in kept
    ]


def _make_pair_job(
    base: CaseJob, new: CaseJob, base_code: SideCode, new_code: SideCode, wave: str, pair: int
) -> CaseJob:
    task = Pair(
        base=SideKernel(BASE, base_code, base.candidate, base.winners),
        new=SideKernel(NEW, new_code, new.candidate, new.winners),
        wave=wave,
    )
    return replace(
        new,
        id=pair_job_id(new, wave),
        task=task,
        repeat=pair,
        role=NEW,
        winners=None,
        cost=4 * new.cost,
    )


def _check_started(rows: pd.DataFrame) -> None:
    for stage, message in zip(rows["stage"], rows["message"].fillna(""), strict=True):
        if message.startswith(CANNOT_START):
            raise SideCannotStart(message, BASE if stage == BASE else NEW)


def _check_own_code(rows: pd.DataFrame) -> None:
    """One refused row ends the comparison, because as a failure of the base side it would read as a fix."""
    for stage, message in zip(rows["stage"], rows["message"].fillna(""), strict=True):
        if WRONG_CODE in message:
            role = BASE if stage == BASE else NEW
            raise SideCannotStart(
                f"the {role} side is refused, as {message[message.index(WRONG_CODE) :]}", role
            )


@contextlib.contextmanager
def open_pair_runner(
    command: str,
    files: Files,
    settings: Settings,
    base: SidePlan,
    new: SidePlan,
    on_progress: ProgressCallback | None,
    connect: Connect,
) -> Iterator[PairRunner]:
    """Plans the cases for both sides, and opens a session for them.

    Two versions of a plugin cannot be loaded together, so each side is planned by itself.
    """
    paths = check_paths(files, settings)
    with new.load_plugins() as is_loaded:
        workload = read_input(paths, settings, given_plugins(new.settings) if is_loaded else [])
        new_jobs = _plan_side(workload, new, is_loaded)
    with base.load_plugins() as is_loaded:
        base_jobs = _plan_side(workload, base, is_loaded)
    if all(jobs.own is None for jobs in (*base_jobs, *new_jobs)):
        base_jobs = with_declared(base_jobs, workload.cases, base.read_plugins())
        new_jobs = with_declared(new_jobs, workload.cases, new.read_plugins())
    digests = list(dict.fromkeys([*base.digests(), *new.digests()]))
    with (
        plugins_loaded(()) as installed,
        open_session(command, workload, settings, installed, on_progress, connect, digests) as session,
    ):
        if not settings.runs_here:  # Each slot then looks for what cannot travel, before it gets work.
            session.pools.expect([*base.needs(), *new.needs()])
            programs = {side.role: (f"python={side.interpreter()}",) for side in (base, new) if side.python}
            session.pools.settings = replace(settings, base=programs.get(BASE, ()), new=programs.get(NEW, ()))
        own = {name for jobs in new_jobs for name in jobs.own or ()}
        yield PairRunner(session, match_sides(base_jobs, new_jobs), own)


def _plan_side(workload: Workload, side: SidePlan, has_plugins: bool) -> list[SideJobs]:
    try:
        if has_plugins or not workload.cases:
            plan.check(workload, side.settings, in_other_python=bool(side.python))
        return plan_side(workload.cases, side.settings, has_plugins=has_plugins)
    except (FarmError, RegistryError) as error:
        raise FarmError(f"the {side.role} side: {error}" if workload.cases else str(error)) from None
