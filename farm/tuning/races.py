"""A case's next race, decided from its rows alone. That is all that resuming takes."""

from collections.abc import Sequence
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.tasks import Entrant, Race
from farm.core.trials import CANDIDATE, CONFIRM, DEFAULT, DEFAULT_COPY, FINAL, SEARCH
from farm.tuning.search_log import SearchLog

_FINALISTS = 4
_WITHIN_REACH = 1.15  # of the best time, for a place in the final


def search_race(log: SearchLog, candidates: Sequence[Candidate]) -> Race | None:
    """New candidates race the anchor and the best so far, which may only have been lucky."""
    if not candidates:
        return None
    incumbents = dict.fromkeys(each or log.default for each in (log.anchor, log.best))
    return _race(SEARCH, log, _passing(log, list(incumbents)), candidates)


def final_race(log: SearchLog) -> Race | None:
    """Needed when the best candidates are close, and have not raced each other for long."""
    races = log.races(SEARCH, FINAL)
    if log.best is None or races[-1][0]["stage"] == FINAL:
        return None
    reach = _WITHIN_REACH * log.times[log.best]
    close = [
        each for each in (*log.ranking()[:_FINALISTS], log.default) if log.times.get(each, 2 * reach) <= reach
    ]
    return _race(FINAL, log, _passing(log, close)) if len(close) > 1 and len(races) > 1 else None


def confirming_race(log: SearchLog, processes: int) -> Race | None:
    if log.challenger is None or log.is_decided(processes):
        return None
    defaults = () if log.default_fault else ((DEFAULT, log.default), (DEFAULT_COPY, log.default))
    race = _race(CONFIRM, log, [(CANDIDATE, log.challenger), *defaults])
    was_checked = any(each[CANDIDATE].get("checked_calls") for each in log.confirmations())
    return replace(race, checks_winner=not was_checked)


def _passing(log: SearchLog, candidates: Sequence[Candidate]) -> list[tuple[str, Candidate]]:
    return [(DEFAULT if each == log.default else CANDIDATE, each) for each in candidates if log.passes(each)]


def _race(
    stage: str,
    log: SearchLog,
    incumbents: Sequence[tuple[str, Candidate]],
    candidates: Sequence[Candidate] = (),
) -> Race:
    """Each incumbent comes with its role."""
    listed = [*incumbents, *((CANDIDATE, each) for each in candidates)]
    return Race(
        stage=stage,
        entrants=tuple(Entrant(role, each, log.solution_of(each)) for role, each in listed),
        incumbents=len(incumbents),
        binaries={digest: str(candidate) for digest, candidate in log.binaries.items()},
        default_us=log.baseline["median_us"],
    )
