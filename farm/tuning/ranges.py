"""Races the winners of a sweep at sizes between the searched ones, and claims the stretches where they win."""

import contextlib
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from farm.core.candidate import Candidate
from farm.core.errors import log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob, kind_suffix
from farm.core.ranges import Range
from farm.core.rows import Row
from farm.core.status import FAILURES, OK
from farm.core.tasks import Entrant, Race
from farm.core.trials import CANDIDATE, DEFAULT, RANGE
from farm.engine.case_jobs import case_job
from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.stats.gain import Gain, RaceTimes, confirmed_gain
from farm.tuning.outcomes import Outcome
from farm.tuning.race_rows import samples_of
from farm.tuning.sweeps import Sweep, sizes_to_check
from registry import ParseError, parse_command

_COLUMNS = ("job", "backend", "implementation", "config", "role", "status", "samples_us", "implausible")
_CALLS_PER_CHECK, _SECONDS_PER_CHECK = 20, 0.25  # for each entrant


@dataclass
class _Gap:
    """The sizes between two searched ones, on one kind of device."""

    sweep: Sweep
    kind: str
    winners: dict[Candidate, Outcome]
    jobs: dict[int, CaseJob | None] = field(default_factory=dict)
    """By size. None for one that the op refuses."""


def checked_ranges(
    session: Session, sweeps: Sequence[Sweep], outcomes: Sequence[Outcome], seconds: float
) -> dict[str, dict[str, list[Range]]]:
    """By kind and by the key of the winner that has them. `seconds` is summed over the slots."""
    gaps = sorted(
        _gaps(sweeps, outcomes), key=lambda gap: -max(each.saved_us for each in gap.winners.values())
    )
    costs = [sum(job.cost for job in gap.jobs.values() if job and not session.is_stored(job)) for gap in gaps]
    fits = [
        not cost or total <= seconds for cost, total in zip(costs, itertools.accumulate(costs), strict=True)
    ]
    if unchecked := fits.count(False):
        log.warning("the budget left %s of sizes unchecked; --resume goes on", counted(unchecked, "range"))
    gaps = list(itertools.compress(gaps, fits))
    if not (jobs := [job for gap in gaps for job in gap.jobs.values() if job]):
        return {}
    session.execute(jobs)
    races = defaultdict(list)
    for row in session.run.rows(_COLUMNS).to_pylist():
        races[row["job"]].append(row)
    found: dict[str, dict[str, list[Range]]] = {}
    for gap in gaps:
        rows = {size: races[job.id + kind_suffix(gap.kind)] if job else [] for size, job in gap.jobs.items()}
        for winner, claimed in claims(gap.sweep.pattern.text, rows, list(gap.winners)):
            found.setdefault(gap.kind, {}).setdefault(gap.winners[winner].key, []).append(claimed)
    return found


def beyond_ranges(sweeps: Sequence[Sweep], outcomes: Sequence[Outcome]) -> set[str]:
    """The keys of the cases that need a search of their own, since a winner of their sweep fits only its size."""
    one_size = {each.key for each in outcomes if each.is_win and not _takes_any_size(each)}
    return {
        case.key
        for sweep in sweeps
        if any(each.key in one_size for each in sweep.cases.values())
        for case in sweep.between
    }


def _gaps(sweeps: Sequence[Sweep], outcomes: Sequence[Outcome]) -> Iterator[_Gap]:
    by_case = {(each.key, each.kind): each for each in outcomes}
    for sweep, kind in itertools.product(sweeps, dict.fromkeys(each.kind for each in outcomes)):
        for low, high in itertools.pairwise(sweep.searched):
            ends = [by_case.get((sweep.cases[size].key, kind)) for size in (low, high)]
            winners = {each.winner: each for each in ends if each and each.winner and _takes_any_size(each)}
            if winners:
                gap = _Gap(sweep, kind, winners)
                gap.jobs = {size: _job(gap, size, sweep.cases[high]) for size in sizes_to_check(low, high)}
                yield gap


def _takes_any_size(outcome: Outcome) -> bool:
    """A compiled kernel and a vendor's solution are for one size."""
    assert outcome.winner
    return outcome.is_win and outcome.winner.backend == "eager" and not outcome.solution


def _job(gap: _Gap, size: int, neighbour: Case) -> CaseJob | None:
    with contextlib.suppress(ParseError, ValueError):
        (signature,) = parse_command(command := gap.sweep.pattern.at(size))
        if signature.command() == command:
            tuned = list(gap.winners.values())[-1]
            entrants = Entrant(DEFAULT, tuned.default), *(Entrant(CANDIDATE, each) for each in gap.winners)
            return case_job(
                Case(signature, signature.key, command, 0, neighbour.file, neighbour.line),
                -1,
                f"range-{zlib.crc32(repr(entrants).encode()):08x}",
                task=Race(
                    stage=RANGE, entrants=entrants, incumbents=len(entrants), default_us=tuned.default_us
                ),
                cost=len(entrants) * (_SECONDS_PER_CHECK + _CALLS_PER_CHECK * (tuned.default_us or 0) / 1e6),
                candidate=Candidate(tuned.default.backend),
                stage=RANGE,
                kind=gap.kind,
            )
    return None


def claims(
    pattern: str, races: Mapping[int, Sequence[Row]], winners: Sequence[Candidate]
) -> Iterator[tuple[Candidate, Range]]:
    """Takes the rows at each checked size. A stretch goes to a winner that won at both of its ends.

    One that failed at any size gets nothing, since it may as well fail at one that was not checked.
    """
    failed = {Candidate.in_row(row) for rows in races.values() for row in rows if row["status"] in FAILURES}
    gains = {size: _wins(rows) for size, rows in races.items()}
    sound = [each for each in winners if each not in failed]

    def best(ends: tuple[int, int]) -> Candidate | None:
        winning = [each for each in sound if all(each in gains[size] for size in ends)]
        return max(winning, key=lambda each: sum(gains[size][each].ratio for size in ends), default=None)

    stretches = list(itertools.pairwise(races)) or [(size, size) for size in races]
    for winner, joined in itertools.groupby(stretches, best):
        if winner:
            sizes = tuple(sorted({size for ends in joined for size in ends}))
            won = [gains[size][winner] for size in sizes]
            gain = round(min(each.low for each in won), 3)
            saved = round(min(each.default_us - each.challenger_us for each in won), 1)
            yield (
                winner,
                Range(
                    pattern=pattern,
                    low=sizes[0],
                    high=sizes[-1],
                    checked=sizes,
                    gain_low=gain,
                    saved_us=saved,
                ),
            )


def _wins(rows: Sequence[Row]) -> dict[Candidate, Gain]:
    timed = [row for row in rows if row["status"] == OK and not row["implausible"]]
    gains = {
        Candidate.in_row(row): confirmed_gain([RaceTimes(samples_of(default), samples_of(row))])
        for default in timed
        for row in timed
        if (default["role"], row["role"]) == (DEFAULT, CANDIDATE)
    }
    return {candidate: gain for candidate, gain in gains.items() if gain.is_win}
