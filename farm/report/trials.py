"""Describes the search of one case for the page's scripts: its trials in order, and how the best time fell."""

import math
from typing import Any

from farm.core.candidate import Candidate
from farm.core.formatting import first_line
from farm.core.status import FAILURES, OK
from farm.core.trials import DUPLICATE, EXPANDED, INTERPRETER
from farm.report.payload import round_values
from farm.tuning.case_outcome import Outcome
from farm.tuning.search_log import SearchLog

_LONGEST_REMARK = 200


def describe_search(log: SearchLog, outcome: Outcome, most_trials: int) -> dict[str, Any]:
    """Returns the search, with its times on the scale of the outcome's default. The default is trial 0.

    Of a long search it lists each trial that was the best so far, and `most_trials` each of the fastest trials and of
    those that have no time.
    """
    tried = [candidate for candidate, row in log.tried.items() if row["stop_reason"] != EXPANDED]
    candidates = [log.default, *tried]
    searched_us = log.times.get(log.default)
    scale = outcome.default_us / searched_us if outcome.default_us and searched_us else 1.0
    times = {number: scale * log.times[one] for number, one in enumerate(candidates) if one in log.times}
    if outcome.default_us:
        times[0] = outcome.default_us
    progress: list[tuple[int, float]] = []
    for number in sorted(times):
        if times[number] < (progress[-1][1] if progress else math.inf):
            progress.append((number, times[number]))
    roles = {outcome.winner: "winner", log.default: "default"}
    listed = {
        *(number for number, _ in progress),
        *(number for number, candidate in enumerate(candidates) if candidate in roles),
        *sorted(times, key=times.__getitem__)[:most_trials],
        *[number for number in range(len(candidates)) if number not in times][:most_trials],
    }
    if progress and progress[-1][0] < len(tried):
        progress.append((len(tried), progress[-1][1]))
    return {
        "verdict": outcome.verdict,
        "last": len(tried),
        "default_us": outcome.default_us,
        "confirmed_us": outcome.confirmation and outcome.confirmation.challenger_us,
        "progress": [(number, *round_values([time_us])) for number, time_us in progress],
        "trials": [
            {
                "number": number,
                "candidate": str(candidates[number]),
                "role": roles.get(candidates[number]),
                "time_us": round_values([times.get(number)])[0],
                **({} if number in times else _why_untimed(log, candidates[number])),
            }
            for number in sorted(listed)
        ],
    }


def _why_untimed(log: SearchLog, candidate: Candidate) -> dict[str, Any]:
    row = log.tried.get(candidate) or log.default_fault or log.baseline
    status, remark = row["status"], first_line(row["message"])[:_LONGEST_REMARK]
    if row["stop_reason"] == DUPLICATE:
        status = DUPLICATE
    elif candidate in log.set_aside:
        status, remark = "set_aside", "It was wrong on another case."
    elif status == OK:
        status = "interpreted" if row["timer"] == INTERPRETER else "unranked"
    return {"status": status, "remark": remark, "failed": status in FAILURES}
