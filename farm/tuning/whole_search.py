"""This module runs the whole search of a tuning run: the cases, the ranges of sizes, and the tables of configs."""

from collections.abc import Sequence

from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.case_outcome import Outcome
from farm.tuning.outcomes import outcome_of
from farm.tuning.ranges import beyond_ranges, check_ranges
from farm.tuning.search import Search
from farm.tuning.sweeps import sweeps_in
from farm.tuning.tables.measuring import measure_tables
from farm.tuning.tables.subjects import may_have_tables
from farm.tuning.tables.winners import dropped_winners, sound_ranges

_SHARE_FOR_RANGES = 0.25  # This share of a budget is kept for checking ranges.
_SHARE_FOR_TABLES = 0.2


def search_all(
    session: Session,
    cases: Sequence[Case],
    budget: Budget,
    progress: SearchProgress,
    *,
    is_for_model: bool = False,
) -> None:
    """Searches the cases, checks the winners at the sizes between those, and measures the tables of configs."""
    sweeps = [] if session.settings.each_size else sweeps_in(cases)
    between = [case.key for sweep in sweeps for case in sweep.between]
    session.writer.update(between=between)
    search = Search(session, cases, budget, progress, between, is_for_model=is_for_model)

    def current_outcomes() -> list[Outcome]:
        return [outcome_of(case_log, session.settings.repeats) for case_log in search.logs.values()]

    with budget.holding_back(_SHARE_FOR_TABLES if may_have_tables(cases, session.settings) else 0.0):
        with budget.holding_back(_SHARE_FOR_RANGES if sweeps else 0.0):
            search.run()
            if keys := beyond_ranges(sweeps, current_outcomes()):
                session.writer.update(between=[key for key in between if key not in keys])
                search.run_also(keys)
        outcomes = current_outcomes()
        ranges = check_ranges(session, cases, sweeps, outcomes, budget.left * budget.slots)
    # The first new batch clears the stored conclusions, so they are written only after the last race.
    findings = measure_tables(session, cases, search.logs, budget)
    dropped = dropped_winners(outcomes, findings.faults, session.settings)
    session.writer.update(
        ranges=sound_ranges(ranges, outcomes, findings.faults, dropped),
        dropped=dropped,
        config_tables=findings.tables,
    )
    progress.finish()
