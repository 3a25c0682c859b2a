"""Reads times and gains from the rows of races. Only times from one timer are ranked together."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_low

from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.core.status import OK
from farm.core.trials import CANDIDATE, DEFAULT, DEFAULT_COPY, INTERPRETER, OUTPACED
from farm.stats.gain import LEAST_GAIN, Gain, RaceTimes, confirmed_gain, typical_log_ratio
from farm.stats.samples import SHORTEST_US


def with_latest_timer(races: Sequence[dict[str, Row]]) -> list[dict[str, Row]]:
    """Returns the confirmations whose candidate has the same timer as in the last one."""
    return [race for race in races if race[CANDIDATE].get("timer") == races[-1][CANDIDATE].get("timer")]


def mixes_timers(race: Iterable[Row]) -> bool:
    """Returns whether the entrants of one race had different timers, and so cannot all be ranked."""
    return len({row.get("timer") for row in timed_rows(race)}) > 1


def estimate_gain(races: Sequence[dict[str, Row]]) -> Gain:
    """Returns the challenger's gain over the default in the given confirmations."""
    roles = (DEFAULT, CANDIDATE, DEFAULT_COPY)
    return confirmed_gain([RaceTimes(*(samples_of(race[role]) for role in roles)) for race in races])


def timed_rows(race: Iterable[Row]) -> list[Row]:
    """Returns the rows that have a real time."""
    return [row for row in race if row["status"] == OK and row.get("timer") != INTERPRETER]


def log_times(race: list[Row]) -> dict[Candidate, tuple[float, int]]:
    """Returns the logarithm of each entrant's time, and its number of samples.

    Each entrant is compared, round by round, with one that ran in all the rounds. An entrant that was dropped has
    few samples, and never ranks before the best of those that stayed.
    """
    timed = [row for row in timed_rows(race) if row["role"] != DEFAULT_COPY]
    timed = [row for row in timed if row.get("timer") == timed[0].get("timer")]
    if not timed:
        return {}
    longest = max(timed, key=lambda row: (len(samples_of(row)), -(row["median_us"] or 0.0)))
    reference = samples_of(longest)
    level = math.log(max(median_low(reference), SHORTEST_US))
    times = [(row, level + typical_log_ratio(samples_of(row), reference)) for row in timed]
    best = min((time for row, time in times if row.get("stop_reason") != OUTPACED), default=-math.inf)
    return {
        Candidate.in_row(row): (
            max(time, best + math.log(LEAST_GAIN)) if row.get("stop_reason") == OUTPACED else time,
            len(samples_of(row)),
        )
        for row, time in times
    }


def samples_of(row: Row) -> list[float]:
    """Returns the row's samples in microseconds. A row that was not timed has none."""
    return row["samples_us"] or []
