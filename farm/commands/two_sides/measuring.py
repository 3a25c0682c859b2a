"""Measures cases on two sides, with further pairs of processes for those that are still open."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis.pairing import PairedJudgement, judge_pairs, paired_rows
from farm.commands import plan
from farm.commands.common import Files, check_paths, read_input
from farm.commands.two_sides.sides import Side
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.trials import BASE, NEW
from farm.core.verdicts import UNDECIDED
from farm.engine.cluster import Connect
from farm.engine.pairs import CANNOT_START, Pair, SideCode, SideKernel
from farm.engine.session import Session, open_session
from farm.inputs.workload import Workload
from farm.kernels.plugins import given_plugins, plugins_loaded
from farm.stats.across_pairs import looks
from registry import RegistryError

IsOpen = Callable[[pd.DataFrame], pd.Series]
"""Says of each row of a table of verdicts whether more pairs are wanted."""


class CannotStart(FarmError):
    def __init__(self, message: str, role: str) -> None:
        super().__init__(message)
        self.role = role


@dataclass(frozen=True)
class Measured:
    judgement: PairedJudgement
    rows: pd.DataFrame


def is_undecided(table: pd.DataFrame) -> pd.Series:
    return table["verdict"] == UNDECIDED


class Pairing:
    def __init__(self, session: Session, twins: Sequence[tuple[CaseJob, CaseJob]]) -> None:
        """Takes each case's plain job on the base side, and on the new."""
        self.session, self._twins = session, twins

    def measure(
        self,
        base: SideCode,
        new: SideCode,
        *,
        name: str = "pair",
        keys: Collection[str] | None = None,
        is_open: IsOpen = is_undecided,
    ) -> Measured:
        """`name` tells this measurement from the run's others."""
        session, settings = self.session, self.session.settings
        twins = [each for each in self._twins if keys is None or each[0].key in keys]
        planned: set[str] = set()
        done = 0
        for look in looks(settings.max_pairs):
            for pair in range(done, look):
                jobs = [_paired(*each, base, new, f"{name}/{pair}", pair) for each in twins]
                planned.update(job.id for job in jobs)
                if pair == 0:  # a side that cannot start should cost one job, and not one for each case
                    session.execute([quickest := min(jobs, key=lambda job: job.cost)])
                    _check_started(paired_rows(session.run, planned))
                    jobs.remove(quickest)
                session.execute(jobs)
                if pair == 0:
                    twins = _still(
                        twins, judge_pairs(paired_rows(session.run, planned), settings), _was_timed
                    )
            rows, done = paired_rows(session.run, planned), look
            judgement = judge_pairs(rows, settings)
            twins = _still(twins, judgement, lambda table: _was_timed(table) & is_open(table))
            if not twins:
                break
            if keys is None and look < settings.max_pairs:
                log.info("%s still open after %d pairs", counted(len(twins), "case"), look)
        return Measured(judgement, rows)


def _was_timed(table: pd.DataFrame) -> pd.Series:
    return table["ratio"].notna()


def _still(
    twins: Sequence[tuple[CaseJob, CaseJob]], judgement: PairedJudgement, wanted: IsOpen
) -> list[tuple[CaseJob, CaseJob]]:
    table = judgement.table[wanted(judgement.table)]
    backends = {new.candidate.backend for _, new in twins}
    kept = set(zip(table["key"], table["backend"], strict=True))
    # A winner from a database may have another backend than its job.
    keys = set(table["key"]) if len(backends) == 1 else set()
    return [(base, new) for base, new in twins if new.key in keys or (new.key, new.candidate.backend) in kept]


def _paired(
    base: CaseJob, new: CaseJob, base_code: SideCode, new_code: SideCode, wave: str, pair: int
) -> CaseJob:
    task = Pair(
        base=SideKernel(BASE, base_code, base.candidate, base.winners),
        new=SideKernel(NEW, new_code, new.candidate, new.winners),
        wave=wave,
    )
    return replace(
        new,
        id=f"{new.key}/{new.candidate.backend}/{wave}",
        task=task,
        repeat=pair,
        role=NEW,
        winners=None,
        cost=4 * new.cost,
    )


def _check_started(rows: pd.DataFrame) -> None:
    for stage, message in zip(rows["stage"], rows["message"].fillna(""), strict=True):
        if message.startswith(CANNOT_START):
            raise CannotStart(message, BASE if stage == BASE else NEW)


@contextlib.contextmanager
def open_pairing(
    command: str,
    files: Files,
    settings: Settings,
    base: Side,
    new: Side,
    on_progress: ProgressCallback | None,
    connect: Connect,
) -> Iterator[Pairing]:
    """Two versions of a plugin cannot be loaded together, so each side is planned by itself."""
    paths = check_paths(files, settings)
    with new.plugins_here() as is_loaded:
        workload = read_input(paths, settings, given_plugins(new.settings) if is_loaded else [])
        new_jobs = _jobs(workload, new, is_loaded)
    with base.plugins_here() as is_loaded:
        base_jobs = _jobs(workload, base, is_loaded)
    digests = list(dict.fromkeys([*base.digests(), *new.digests()]))
    with (
        plugins_loaded(()) as installed,
        open_session(command, workload, settings, installed, on_progress, connect, digests) as session,
    ):
        yield Pairing(session, list(zip(base_jobs, new_jobs, strict=True)))


def _jobs(workload: Workload, side: Side, has_plugins: bool) -> list[CaseJob]:
    try:
        if has_plugins or not workload.cases:
            plan.check(workload, side.settings, in_other_python=bool(side.python))
        if side.role == NEW:
            plan.point_out_idle_implementations(workload.cases, side.settings, one_each=True)
        return list(plan.measurements(workload.cases, side.settings, [0], one_each=True))
    except (FarmError, RegistryError) as error:
        raise FarmError(f"the {side.role} side: {error}" if workload.cases else str(error)) from None
