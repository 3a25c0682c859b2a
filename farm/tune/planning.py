"""A case's next race, decided from its rows alone. That is all that resuming takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from farm.tune.history import History
from farm.tune.trials import CANDIDATE, CONFIRM, CONTROL, DEFAULT, FINAL, SEARCH, Candidate

_FINALISTS = 4
_WITHIN_REACH = 1.15  # of the best time, for a place in the final

Entry = tuple[str, Candidate]
"""A role, and who has it."""


@dataclass(frozen=True)
class Race:
    stage: str
    entries: tuple[Entry, ...]
    newcomers: tuple[Candidate, ...] = ()
    """They join in this order, for as long as time and memory allow."""

    def payload(self, history: History) -> dict[str, Any]:
        listed = (*self.entries, *((CANDIDATE, each) for each in self.newcomers))
        return {
            "entrants": [
                {"role": role, "solution": history.solution_of(each), **each.columns()}
                for role, each in listed
            ],
            "seated": len(self.entries),
            "binaries": {digest: str(candidate) for digest, candidate in history.binaries.items()},
        }


def search_race(history: History, newcomers: Sequence[Candidate]) -> Race | None:
    """Against the pacer, and the best so far, whose luck is thereby tested."""
    if not newcomers:
        return None
    seated = dict.fromkeys(each or history.default for each in (history.pacer, history.best))
    return Race(SEARCH, _entries(history, list(seated)), tuple(newcomers))


def final_race(history: History) -> Race | None:
    """Needed where the best candidates, which met in no race or only briefly, are too close to call."""
    races = history.races(SEARCH, FINAL)
    if history.best is None or races[-1][0]["stage"] == FINAL:
        return None
    reach = _WITHIN_REACH * history.times[history.best]
    close = [
        each
        for each in (*history.ranking()[:_FINALISTS], history.default)
        if history.times.get(each, 2 * reach) <= reach
    ]
    return Race(FINAL, _entries(history, close)) if len(close) > 1 and len(races) > 1 else None


def confirming_race(history: History, processes: int) -> Race | None:
    if history.challenger is None or history.is_decided(processes):
        return None
    defaults = () if history.default_fault else ((DEFAULT, history.default), (CONTROL, history.default))
    return Race(CONFIRM, ((CANDIDATE, history.challenger), *defaults))


def _entries(history: History, candidates: Sequence[Candidate]) -> tuple[Entry, ...]:
    return tuple(
        (DEFAULT if each == history.default else CANDIDATE, each)
        for each in candidates
        if history.passes(each)
    )
