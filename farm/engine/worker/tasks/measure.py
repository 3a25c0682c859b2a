"""Builds, checks and times one kernel by itself."""

from dataclasses import replace
from functools import partial

from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.seeds import kernel_seed
from farm.core.tasks import Measure
from farm.engine.worker.cases import case_to_build, parse_case
from farm.engine.worker.context import Context
from farm.engine.worker.helpers import make_contestant
from farm.measure.case_inputs import CaseInputs
from farm.measure.contestant import ContestantSpec, Finish, Prepare
from farm.measure.control import control_for
from farm.measure.turns import take_turns
from farm.stats.steady_rule import SteadyRule


def run(job: CaseJob, task: Measure, context: Context) -> list[Row]:
    """Returns the kernel's row."""
    seed = partial(kernel_seed, context.settings.seed, job.key)
    case = CaseInputs(parse_case(*case_to_build(job)), context, seed)
    spec = ContestantSpec(
        candidate=job.candidate,
        solution=job.winner.solution if job.winner else None,
        timer=task.timer,
        with_control=task.with_control,
    )
    contestant = make_contestant(case, spec, context)
    contestant.perform(Prepare())
    for sample_set in take_turns([contestant], _make_rule(task, context)).values():
        contestant.perform(Finish(sample_set))
    assert contestant.row
    return [contestant.row]


def _make_rule(task: Measure, context: Context) -> SteadyRule:
    rule = SteadyRule.of(context.settings)
    if not task.with_control:
        return rule
    quiet_us = min(control_for(context.device).fastest_us, task.quiet_control_us)
    # A gate has no fixed precision to reach. Every further sample helps it to decide.
    return replace(
        rule, quiet_control_us=quiet_us, max_time_factor=task.max_time_factor, stops_when_noisy=False
    )
