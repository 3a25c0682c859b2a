"""Plans a case's next race. Only stored rows decide it, so a resumed search needs no other state."""

from collections.abc import Sequence
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.tasks import Entrant, Race
from farm.core.trials import CANDIDATE, CONFIRM, DEFAULT, DEFAULT_COPY, FINAL, SEARCH
from farm.tuning.search_log import SearchLog

_FINALISTS = 4
# A candidate gets a place in the final if its time is at most this many times the best time.
_FINALIST_FACTOR = 1.15


def search_race(log: SearchLog, candidates: Sequence[Candidate]) -> Race | None:
    """Returns a race of new candidates, or None if there are none.

    The anchor takes part, and so does the best candidate so far, whose time may only have been lucky.
    """
    if not candidates:
        return None
    incumbents = dict.fromkeys(incumbent or log.default for incumbent in (log.anchor, log.best))
    return _race(SEARCH, log, _passing_with_roles(log, list(incumbents)), candidates)


def final_race(log: SearchLog) -> Race | None:
    """Returns a longer race of the best candidates, if they are close and have not yet had one."""
    races = log.races(SEARCH, FINAL)
    if log.best is None or races[-1][0]["stage"] == FINAL:
        return None
    slowest_us = _FINALIST_FACTOR * log.times[log.best]
    close = [
        candidate
        for candidate in (*log.ranking()[:_FINALISTS], log.default)
        if log.times.get(candidate, 2 * slowest_us) <= slowest_us
    ]
    return _race(FINAL, log, _passing_with_roles(log, close)) if len(close) > 1 and len(races) > 1 else None


def confirming_race(log: SearchLog, processes: int) -> Race | None:
    """Returns the challenger's next race against the default, or None if there is nothing left to confirm."""
    if log.challenger is None or log.is_decided(processes):
        return None
    defaults = () if log.default_fault else ((DEFAULT, log.default), (DEFAULT_COPY, log.default))
    race = _race(CONFIRM, log, [(CANDIDATE, log.challenger), *defaults])
    was_checked = any(earlier[CANDIDATE].get("checked_calls") for earlier in log.confirmations())
    return replace(race, checks_winner=not was_checked)


def _passing_with_roles(log: SearchLog, candidates: Sequence[Candidate]) -> list[tuple[str, Candidate]]:
    return [
        (DEFAULT if candidate == log.default else CANDIDATE, candidate)
        for candidate in candidates
        if log.passes(candidate)
    ]


def _race(
    stage: str,
    log: SearchLog,
    incumbents: Sequence[tuple[str, Candidate]],
    candidates: Sequence[Candidate] = (),
) -> Race:
    """Makes a race. `incumbents` holds pairs of a role and a candidate."""
    listed = [*incumbents, *((CANDIDATE, candidate) for candidate in candidates)]
    return Race(
        stage=stage,
        entrants=tuple(Entrant(role, candidate, log.solution_of(candidate)) for role, candidate in listed),
        incumbents=len(incumbents),
        binaries={digest: str(candidate) for digest, candidate in log.binaries.items()},
        default_us=log.baseline["median_us"],
    )
