"""This module runs the whole search of a tuning run: first the cases, and then the ranges of sizes."""

from collections.abc import Sequence

from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.outcomes import Outcome, outcome_of
from farm.tuning.ranges import beyond_ranges, check_ranges
from farm.tuning.search import Search
from farm.tuning.sweeps import sweeps_in

_SHARE_FOR_RANGES = 0.25  # This share of a budget is kept for checking ranges.


def search_all(
    session: Session,
    cases: Sequence[Case],
    budget: Budget,
    progress: SearchProgress,
    *,
    is_for_model: bool = False,
) -> None:
    """Searches the cases, and then checks the winners at the sizes between those that were searched."""
    sweeps = [] if session.settings.each_size else sweeps_in(cases)
    between = [case.key for sweep in sweeps for case in sweep.between]
    session.writer.update(between=between)
    search = Search(session, cases, budget, progress, between, is_for_model=is_for_model)

    def current_outcomes() -> list[Outcome]:
        return [outcome_of(case_log, session.settings.repeats) for case_log in search.logs.values()]

    with budget.holding_back(_SHARE_FOR_RANGES if sweeps else 0.0):
        search.run()
        if keys := beyond_ranges(sweeps, current_outcomes()):
            session.writer.update(between=[key for key in between if key not in keys])
            search.run_also(keys)
    session.writer.update(
        ranges=check_ranges(session, cases, sweeps, current_outcomes(), budget.left * budget.slots)
    )
    progress.finish()
