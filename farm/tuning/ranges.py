"""Races the winners of a sweep at sizes between the searched ones, and records the size ranges in which they win."""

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
from farm.tuning.case_outcome import Outcome
from farm.tuning.race_rows import samples_of
from farm.tuning.sweeps import Sweep, sizes_to_check
from registry import ParseError, parse_command

_COLUMNS = ("job", "backend", "implementation", "config", "role", "status", "samples_us", "implausible")
# These estimate what it costs to check one entrant at one size.
_CALLS_PER_CHECK, _SECONDS_PER_CHECK = 20, 0.25
# At the other sizes of the user's list only the answers matter, so the winners get the fewest rounds there.
_SECONDS_PER_LISTED_SIZE = 0.02


@dataclass
class _Gap:
    """A _Gap holds the sizes between two searched ones, on one kind of device."""

    sweep: Sweep
    kind: str
    winners: dict[Candidate, Outcome]
    jobs: dict[int, CaseJob | None] = field(default_factory=dict)
    """This holds the race at each size to check, or None if the op refuses that size."""
    listed_jobs: dict[int, CaseJob | None] = field(default_factory=dict)
    """This holds a check of the winners' answers at each other size that the user listed."""

    @property
    def all_jobs(self) -> list[CaseJob]:
        """Returns the races and the checks that must run before the gap can have a range."""
        return [job for job in (*self.jobs.values(), *self.listed_jobs.values()) if job]


def check_ranges(
    session: Session,
    cases: Sequence[Case],
    sweeps: Sequence[Sweep],
    outcomes: Sequence[Outcome],
    seconds: float,
) -> dict[str, dict[str, list[Range]]]:
    """Races the winners between their sizes, and returns their ranges by kind of device and by the winner's key.

    The gaps whose winners save most come first, as far as they fit in `seconds`, which is summed over the slots.
    """
    gaps = sorted(
        _gaps(cases, sweeps, outcomes),
        key=lambda gap: -max(outcome.saved_us for outcome in gap.winners.values()),
    )
    costs = [sum(job.cost for job in gap.all_jobs if not session.is_stored(job)) for gap in gaps]
    fits = [
        not cost or total <= seconds for cost, total in zip(costs, itertools.accumulate(costs), strict=True)
    ]
    if unchecked := fits.count(False):
        log.warning("the budget left %s of sizes unchecked; --resume goes on", counted(unchecked, "range"))
    gaps = list(itertools.compress(gaps, fits))
    if not (jobs := [job for gap in gaps for job in gap.all_jobs]):
        return {}
    session.execute(jobs)
    races = defaultdict(list)
    for row in session.run.rows(_COLUMNS).to_pylist():
        races[row["job"]].append(row)
    found: dict[str, dict[str, list[Range]]] = {}
    for gap in gaps:
        raced, listed = (
            {size: races[job.id + kind_suffix(gap.kind)] if job else [] for size, job in by_size.items()}
            for by_size in (gap.jobs, gap.listed_jobs)
        )
        for winner, size_range in winning_ranges(gap.sweep.pattern.text, raced, listed, list(gap.winners)):
            found.setdefault(gap.kind, {}).setdefault(gap.winners[winner].key, []).append(size_range)
    return found


def beyond_ranges(sweeps: Sequence[Sweep], outcomes: Sequence[Outcome]) -> set[str]:
    """Returns the keys of the cases that need their own search, because a winner of their sweep fits only one size."""
    single_size_keys = {
        outcome.key for outcome in outcomes if outcome.is_win and not _takes_any_size(outcome)
    }
    return {
        case.key
        for sweep in sweeps
        if any(member.key in single_size_keys for member in sweep.cases.values())
        for case in sweep.between
    }


def _gaps(cases: Sequence[Case], sweeps: Sequence[Sweep], outcomes: Sequence[Outcome]) -> Iterator[_Gap]:
    """Yields each gap that has, at one end or both, a winner that can run at other sizes."""
    by_case = {(outcome.key, outcome.kind): outcome for outcome in outcomes}
    for sweep, kind in itertools.product(sweeps, dict.fromkeys(outcome.kind for outcome in outcomes)):
        # A case of another sweep may follow this pattern too, and a range would then serve it.
        listed = sorted({size for case in cases if (size := sweep.pattern.size_in(case.command))})
        for low, high in itertools.pairwise(sweep.searched):
            ends = [by_case.get((sweep.cases[size].key, kind)) for size in (low, high)]
            winners = {
                outcome.winner: outcome
                for outcome in ends
                if outcome and outcome.winner and _takes_any_size(outcome)
            }
            if winners:
                gap = _Gap(sweep, kind, winners)
                gap.jobs = {
                    size: _range_job(gap, size, sweep.cases[high]) for size in sizes_to_check(low, high)
                }
                gap.listed_jobs = {
                    size: _range_job(gap, size, sweep.cases[high], is_timed=False)
                    for size in listed
                    if low < size < high and size not in gap.jobs
                }
                yield gap


def _takes_any_size(outcome: Outcome) -> bool:
    """Returns whether the case has a winner for other sizes too.

    A compiled kernel or a vendor's solution fits only one.
    """
    assert outcome.winner
    return outcome.is_win and outcome.winner.backend == "eager" and not outcome.solution


def _range_job(gap: _Gap, size: int, neighbour: Case, *, is_timed: bool = True) -> CaseJob | None:
    """Returns the race of the gap's winners at this size, or None if the op refuses the size.

    The default takes part only in a race that `is_timed`.
    """
    with contextlib.suppress(ParseError, ValueError):
        (signature,) = parse_command(command := gap.sweep.pattern.at(size))
        if signature.command() == command:
            tuned = list(gap.winners.values())[-1]
            entrants = (
                *([Entrant(DEFAULT, tuned.default)] if is_timed else []),
                *(Entrant(CANDIDATE, winner) for winner in gap.winners),
            )
            seconds = _SECONDS_PER_CHECK if is_timed else _SECONDS_PER_LISTED_SIZE
            return case_job(
                Case(signature, signature.key, command, 0, neighbour.file, neighbour.line),
                -1,
                f"range-{zlib.crc32(repr(entrants).encode()):08x}",
                task=Race(
                    stage=RANGE,
                    entrants=entrants,
                    incumbents=len(entrants),
                    default_us=tuned.default_us,
                    share=1.0 if is_timed else 0.0,
                ),
                cost=len(entrants) * (seconds + _CALLS_PER_CHECK * (tuned.default_us or 0) / 1e6),
                candidate=Candidate(tuned.default.backend),
                stage=RANGE,
                kind=gap.kind,
            )
    return None


def winning_ranges(
    pattern: str,
    races: Mapping[int, Sequence[Row]],
    listed: Mapping[int, Sequence[Row]],
    winners: Sequence[Candidate],
) -> Iterator[tuple[Candidate, Range]]:
    """Yields each winner with a range of sizes that it may serve.

    `races` holds the rows at each raced size, and `listed` those at the other sizes of the user's list. If a winner
    is right and faster at two neighbouring raced sizes, and right at each listed size between them, it gets all the
    sizes between them. A winner that failed at any size gets no range, because it might also fail at a size that was
    not checked.
    """
    all_rows = itertools.chain(*races.values(), *listed.values())
    failed = {Candidate.in_row(row) for row in all_rows if row["status"] in FAILURES}
    passed = {
        size: {Candidate.in_row(row) for row in rows if row["status"] == OK} for size, rows in listed.items()
    }
    gains = {size: _wins(rows) for size, rows in races.items()}
    reliable = [candidate for candidate in winners if candidate not in failed]

    def best(ends: tuple[int, int]) -> Candidate | None:
        winning = [
            candidate
            for candidate in reliable
            if all(candidate in gains[size] for size in ends)
            and all(candidate in right for size, right in passed.items() if ends[0] < size < ends[1])
        ]
        return max(
            winning, key=lambda candidate: sum(gains[size][candidate].ratio for size in ends), default=None
        )

    intervals = list(itertools.pairwise(races)) or [(size, size) for size in races]
    for winner, adjacent in itertools.groupby(intervals, best):
        if winner:
            sizes = tuple(sorted({size for ends in adjacent for size in ends}))
            won = [gains[size][winner] for size in sizes]
            gain = round(min(win.low for win in won), 3)
            saved = round(min(win.default_us - win.challenger_us for win in won), 1)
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
    """Returns the gain of each candidate that beat the default in this race."""
    timed = [row for row in rows if row["status"] == OK and not row["implausible"]]
    gains = {
        Candidate.in_row(row): confirmed_gain([RaceTimes(samples_of(default), samples_of(row))])
        for default in timed
        for row in timed
        if (default["role"], row["role"]) == (DEFAULT, CANDIDATE)
    }
    return {candidate: gain for candidate, gain in gains.items() if gain.is_win}
