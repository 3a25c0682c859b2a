"""Chooses what the page shows of a tuning run, and which of its many rows represent each case."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from farm.analysis.failure_causes import Causes, causes_of
from farm.analysis.results import records
from farm.analysis.swept_sizes import SWEPT_COLUMNS, SweptSize, swept_sizes
from farm.analysis.what_ran import ran_sentence
from farm.core.candidate import Candidate
from farm.core.manifest import Manifest
from farm.core.rows import Row
from farm.core.status import FAILURES, OK, UNSUPPORTED
from farm.core.trials import BETWEEN, CANDIDATE, DEFAULT, NO_DEFAULT, TIE
from farm.report.results_table import result_numbers, results_table, with_names
from farm.report.sweeps import MOST_SWEEPS, tab_labels, tuned_chart
from farm.report.trials import describe_search
from farm.report.tuned_cases import HOW_TO_ADD_CANDIDATES, TunedCase, tuned_cases
from farm.store.database.implementation_results import BestConfig
from farm.tuning.case_outcome import Outcome
from farm.tuning.outcomes import outcomes_of
from farm.tuning.run_logs import finished_logs
from farm.tuning.search_log import SearchLog
from farm.tuning.totals import TuningTotals, best_configs_by_implementation, totals_by_kind

_MOST_LISTED = 200
_MOST_BARS = 12
_MOST_TRIALS = 10_000
"""The searches of a run share this many trials, but each may list at least 20."""


@dataclass(frozen=True)
class Gains(TuningTotals):
    """A Gains adds what the page lists to the totals of one kind of device."""

    listed: list[TunedCase]
    """The case that saves the most time comes first."""
    results: dict[str, int]
    """By key, this is the result that a case's link opens: that of its winner, or else that of its default."""
    searches: dict[str, int]
    """By key, this numbers each case's item of `TuningSection.searches`."""
    best_configs: dict[str, list[tuple[TunedCase, BestConfig]]]
    """For each of the user's implementations, these are its best configs."""
    sweeps: list[SweptSize]
    """These are the sweeps among the listed cases in which a candidate was timed."""
    how_to_add_candidates: str = HOW_TO_ADD_CANDIDATES

    @property
    def winners(self) -> list[int]:
        """Returns the results of the winners that save the most time."""
        return [self.results[case.outcome.key] for case in self.listed if case.outcome.is_win][:_MOST_BARS]

    def sweep_labels(self) -> list[str]:
        """Returns a label for each sweep."""
        return tab_labels(self.sweeps)

    def sweep_charts(self) -> list[dict[str, Any]]:
        """Returns what the page's scripts draw of each sweep."""
        cases = {case.outcome.key: case for case in self.listed}
        return [tuned_chart(sweep, cases, self.results) for sweep in self.sweeps]

    @property
    def defaults(self) -> list[str]:
        """Returns the names of the defaults."""
        return list(dict.fromkeys(str(outcome.default) for outcome in self.outcomes))

    @property
    def nearest(self) -> TunedCase | None:
        """Returns the case in which a candidate came nearest to a default that stays."""
        ties = [TunedCase.of(outcome) for outcome in self.outcomes if outcome.verdict == TIE]
        return max(
            (case for case in ties if case.speed_up), key=lambda case: case.speed_up or 0, default=None
        )


class TuningSection:
    """A TuningSection holds the outcomes of a tuning run, and the rows that the page lists for them."""

    def __init__(self, stored: pa.Table, manifest: Manifest) -> None:
        rows: list[Row] = stored.to_pylist()
        self._logs = finished_logs(rows, manifest.settings)
        self._outcomes = outcomes_of(self._logs, manifest)
        pairs = zip(self._logs, self._outcomes, strict=True)
        self.rows = _as_table(stored, [row for pair in pairs for row in _representative_rows(*pair)])
        """These rows time each default and each winner. The search's own rows are partly luck, and are left out."""
        ran = {
            (row["key"], row["kind"], row["backend"], row["implementation"])
            for row in rows
            if row["status"] != UNSUPPORTED
        }
        self.what_ran = ran_sentence((backend, name, OK) for _, _, backend, name in ran)
        """This names the implementations of all trials, and not only those of the defaults and the winners."""
        failed = [row for log in self._logs for row in log.tried.values() if row["status"] in FAILURES]
        table = with_names(results_table(_as_table(stored, failed)).table)
        self.failed_candidates: Causes = causes_of(table, manifest)

    def gains(self, table: pd.DataFrame) -> list[Gains]:
        """Returns the totals and the listed cases for each kind of device."""
        numbers = result_numbers(table)
        first_numbers = {identity[:2]: number for identity, number in reversed(numbers.items())}

        def result(outcome: Outcome) -> int:
            first = first_numbers[outcome.key, outcome.kind]
            return numbers[_identity(outcome, outcome.winner)] if _has_new_winner(outcome) else first

        gains = []
        for totals in totals_by_kind(self._outcomes):
            listed = tuned_cases(totals.outcomes)[:_MOST_LISTED]
            results = {outcome.key: result(outcome) for outcome in totals.outcomes}
            best_configs = {
                title: [(TunedCase.of(outcome), best) for outcome, best in found]
                for title, found in best_configs_by_implementation(totals.outcomes).items()
            }
            gains.append(
                Gains(
                    **vars(totals),
                    listed=listed,
                    results=results,
                    searches={
                        one.key: at for at, one in enumerate(self._outcomes) if one.kind == totals.kind
                    },
                    best_configs=best_configs,
                    sweeps=_tuned_sweeps(listed, table, results),
                )
            )
        return gains

    def with_gains(self, table: pd.DataFrame) -> pd.DataFrame:
        """Adds `gain` to the winners, and `search`, which numbers a result's item of `searches`."""
        search = {(outcome.key, outcome.kind): number for number, outcome in enumerate(self._outcomes)}
        gain = {
            _identity(outcome, outcome.winner): outcome.gain for outcome in self._outcomes if outcome.is_win
        }
        identities = list(result_numbers(table))
        return table.assign(
            search=[search[key, kind] for key, kind, *_ in identities],
            gain=pd.Series([gain.get(identity) for identity in identities], table.index, float),
        )

    def searches(self) -> list[dict[str, Any]]:
        """Returns what the page's scripts show of each case's search."""
        most_trials = max(20, _MOST_TRIALS // max(len(self._logs), 1))
        return [describe_search(*pair, most_trials) for pair in zip(self._logs, self._outcomes, strict=True)]


def _tuned_sweeps(cases: list[TunedCase], table: pd.DataFrame, results: dict[str, int]) -> list[SweptSize]:
    """A size that was left to a range has only an estimate of its time, so it is not drawn."""
    numbers = sorted(results[case.outcome.key] for case in cases if case.outcome.verdict != BETWEEN)
    compared = {case.outcome.key for case in cases if case.speed_up}
    sweeps = swept_sizes(records(table.loc[numbers, list(SWEPT_COLUMNS)]))
    return [sweep for sweep in sweeps if compared & sweep.sizes.keys()][:MOST_SWEEPS]


def _has_new_winner(outcome: Outcome) -> bool:
    return outcome.is_win or (outcome.verdict == NO_DEFAULT and outcome.winner is not None)


def _representative_rows(log: SearchLog, outcome: Outcome) -> list[Row]:
    races = log.confirmations()
    defaults = [race[DEFAULT] for race in races if DEFAULT in race] or [log.baseline]
    rows = [log.default_fault] if log.default_fault else defaults
    if _has_new_winner(outcome):
        rows += [race[CANDIDATE] for race in races]
    return rows + ([log.race_fault] if log.race_fault else [])


def _as_table(stored: pa.Table, rows: list[Row]) -> pa.Table:
    """Returns the rows with the stored columns. A row that is given twice, as a default that failed is, counts once."""
    return pa.Table.from_pylist(list({id(row): row for row in rows}.values()), stored.schema)


def _identity(outcome: Outcome, candidate: Candidate | None) -> tuple[str, ...]:
    assert candidate is not None
    return (outcome.key, outcome.kind, candidate.backend, candidate.implementation, candidate.config_text)
