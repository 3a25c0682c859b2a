"""What a tuning run gained, and which of its many rows stand for each case."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from farm.report.entries import entries_of, entry_numbers
from farm.report.failures import Causes, causes_of, headline
from farm.status import FAILURES
from farm.tune.history import History, Row, histories
from farm.tune.outcomes import NO_DEFAULT, Outcome, outcome_of
from farm.tune.trials import CANDIDATE, DEFAULT, Candidate

_MOST_LISTED = 25
_MOST_TRIALS = 20


@dataclass(frozen=True)
class Gains:
    """On one kind of device, per pass over the workload."""

    kind: str
    default_us: float
    saved_us: float
    verdicts: Counter[str]
    trials: int
    best: list[tuple[int, Outcome]]
    """Winners with their entries, by the time that they save."""


class Tuning:
    def __init__(self, stored: pa.Table, manifest: Mapping[str, Any]) -> None:
        numbered = [row | {"number": number} for number, row in enumerate(stored.to_pylist())]
        self._histories = list(histories(numbered).values())
        environments, processes = manifest["environments"], manifest["settings"]["repeats"]
        self._outcomes = [outcome_of(history, environments, processes) for history in self._histories]
        pairs = zip(self._histories, self._outcomes, strict=True)
        self.rows = _taken(stored, [row for pair in pairs for row in _standing_rows(*pair)])
        """Of each default and each winner. The search's own rows are partly luck, so they are left out."""
        failed = [row for each in self._histories for row in each.tried.values() if row["status"] in FAILURES]
        self.failed_candidates: Causes = causes_of(entries_of(_taken(stored, failed)).table, manifest)

    def gains(self, table: pd.DataFrame) -> list[Gains]:
        entry = entry_numbers(table)
        found = []
        for kind in dict.fromkeys(outcome.kind for outcome in self._outcomes):
            outcomes = [each for each in self._outcomes if each.kind == kind]
            winners = sorted(filter(_has_new_winner, outcomes), key=lambda each: -each.saved_us)
            found.append(
                Gains(
                    kind=kind,
                    default_us=sum(each.count * (each.default_us or 0) for each in outcomes),
                    saved_us=sum(each.saved_us for each in outcomes),
                    verdicts=Counter(each.verdict for each in outcomes),
                    trials=sum(each.trials.total for each in outcomes),
                    best=[(entry[_identity(each, each.winner)], each) for each in winners[:_MOST_LISTED]],
                )
            )
        return found

    def with_gains(self, table: pd.DataFrame) -> pd.DataFrame:
        """Adds `gain` to the winners, and `search`, which numbers an entry's item of `searches`."""
        search = {(each.key, each.kind): number for number, each in enumerate(self._outcomes)}
        gain = {_identity(each, each.winner): each.gain for each in self._outcomes if each.is_win}
        identities = list(entry_numbers(table))
        return table.assign(
            search=[search[key, kind] for key, kind, *_ in identities],
            gain=pd.Series([gain.get(identity) for identity in identities], table.index, float),
        )

    def searches(self) -> list[dict[str, Any]]:
        return [_search(*pair) for pair in zip(self._histories, self._outcomes, strict=True)]


def _has_new_winner(outcome: Outcome) -> bool:
    return outcome.is_win or (outcome.verdict == NO_DEFAULT and outcome.winner is not None)


def _standing_rows(history: History, outcome: Outcome) -> list[Row]:
    races = history.confirmations()
    defaults = [race[DEFAULT] for race in races if DEFAULT in race] or [history.baseline]
    rows = [history.default_fault] if history.default_fault else defaults
    if _has_new_winner(outcome):
        rows += [race[CANDIDATE] for race in races]
    return rows + ([history.race_fault] if history.race_fault else [])


def _taken(stored: pa.Table, rows: list[Row]) -> pa.Table:
    return stored.take(pa.array(list(dict.fromkeys(row["number"] for row in rows)), pa.int64()))


def _identity(outcome: Outcome, candidate: Candidate | None) -> tuple[str, ...]:
    assert candidate is not None
    return (outcome.key, outcome.kind, candidate.backend, candidate.implementation, candidate.config_text)


def _search(history: History, outcome: Outcome) -> dict[str, Any]:
    """The fastest candidates and the default, then those that have no time, each with a note."""
    times, notes = history.times, {outcome.winner: "winner", history.default: "default"}
    ranked = sorted(times, key=times.__getitem__)
    shown = [each for place, each in enumerate(ranked) if place < _MOST_TRIALS or each in notes]
    untimed = [
        [str(each), None, f"{row['status']}: {headline(row['message'] or row['stop_reason'])}"]
        for each, row in history.tried.items()
        if each not in times
    ]
    return {
        "verdict": outcome.verdict,
        "tried": outcome.trials.total,
        "interval": outcome.gain_interval,
        "trials": [[str(each), times[each], notes.get(each, "")] for each in shown] + untimed[:_MOST_TRIALS],
    }
