"""This module says which kernel of the base side each kernel of the new side is measured against."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis.pairing import PairedJudgement
from farm.commands import plan
from farm.commands.kernel_choice import KernelChooser
from farm.core.jobs import CaseJob
from farm.core.settings import Settings
from farm.core.status import OK
from farm.inputs.workload import Case

_NO_SUCH_KERNEL = " has no implementation "  # `registry.implementations.select` words it so.

JobPair = tuple[CaseJob, CaseJob]


@dataclass(frozen=True)
class SideJobs:
    """SideJobs holds what one side runs for one case on one backend."""

    settings: Settings
    default: CaseJob
    """This runs the implementation that a flag names, or else the most preferred one that accepts the case."""
    own: list[str] | None
    """These are the user's implementations. It is None if only the side's own process can load its plugins."""
    is_default_own: bool
    """This is true if the user has one implementation, and `default` prefers it."""

    def job(self, implementation: str) -> CaseJob:
        """Returns the job for that implementation, or the default job for the empty name."""
        if not implementation or (self.is_default_own and self.own == [implementation]):
            return self.default
        return replace(self.default, candidate=replace(self.default.candidate, implementation=implementation))


def plan_side(cases: Sequence[Case], settings: Settings, *, has_plugins: bool) -> list[SideJobs]:
    """Returns the side's jobs for each case and backend, from the implementations that are registered now."""
    chooser = KernelChooser([case.signature for case in cases], settings)
    jobs = {(job.position, job.candidate.backend): job for job in plan.measurements(cases, settings, [0])}

    def side_jobs(case: Case, backend: str, job: CaseJob) -> SideJobs:
        """A serving engine's log counts as a flag that names its kernel."""
        engine = plan.serving_engine_of(case, settings) if backend == "eager" else None
        stated = replace(settings, implementation=engine) if engine else settings
        return SideJobs(
            stated,
            replace(job, candidate=replace(job.candidate, implementation=stated.implementation or "")),
            chooser.own_names(case.signature, backend) if has_plugins else None,
            is_default_own=not job.candidate.implementation,
        )

    return [side_jobs(cases[position], backend, job) for (position, backend), job in jobs.items()]


def match_sides(base: Sequence[SideJobs], new: Sequence[SideJobs]) -> list[JobPair]:
    """Returns the pairs of jobs to measure. The pairs of one case differ in their new side's implementation."""
    return [
        (base_jobs.job(base_name), new_jobs.job(new_name))
        for base_jobs, new_jobs in zip(base, new, strict=True)
        for new_name, base_name in _match_names(base_jobs, new_jobs).items()
    ]


def _match_names(base: SideJobs, new: SideJobs) -> dict[str, str]:
    """Returns the base side's implementation for each of the new side's. The empty name is a side's default."""
    if new.settings.implementation or new.settings.tuning_db:
        return {"": ""}
    old = (new.own or []) if base.own is None else base.own
    now = old if new.own is None else new.own
    if base.settings.implementation or base.settings.tuning_db or not (old or now):
        return dict.fromkeys(now or [""], "")
    if not old and new.is_default_own:
        return {"": ""}
    # A knob leaves out the implementations that lack it, but they have not gone.
    gone = [name for name in old if name not in now and not (new.settings.knob and now)]
    added = [name for name in now if name not in old]
    kept = {name: name for name in now if name in old}
    if len(gone) == len(added) == 1:  # One implementation was renamed or replaced.
        return kept | {added[0]: gone[0]}
    if not now and len(gone) == 1:
        return {"": gone[0]}
    return kept | {name: name for name in (*added, *gone)}


def without_counterpart(first: PairedJudgement, own: Collection[str]) -> Callable[[pd.DataFrame], pd.Series]:
    """Returns a filter for the user's implementations of the cases for which the base side has none of them.

    These are then measured against the base side's default. Only the first pair can show which they are, since
    this process may have imported another version of the user's package than the base side does.
    """
    lacks_it = first.base_cases["message"].astype(object).fillna("").map(lambda text: _NO_SUCH_KERNEL in text)
    lacks_all = lacks_it.astype(bool).groupby(first.table["key"]).transform("all")
    return lambda table: lacks_all & first.subjects.isin(list(own)) & (table["status"] == OK)


def with_default(job: CaseJob) -> CaseJob:
    """Returns the job with the most preferred implementation, in place of the one that it names."""
    return replace(job, candidate=replace(job.candidate, implementation=""))
