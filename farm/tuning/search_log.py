"""Reads the state of one case's search, on one kind of device, from its stored rows."""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.core.status import FAILURES, MISMATCH, OK
from farm.core.trials import (
    CANDIDATE,
    CONFIRM,
    DEFAULT,
    DEFAULT_COPY,
    DUPLICATE,
    FINAL,
    INTERPRETER,
    LEFT_OPEN,
    SEARCH,
    UNCHECKED,
)
from farm.stats.gain import LEAST_GAIN, Gain, is_clearly_slower
from farm.tuning.race_rows import estimate_gain, log_times, on_one_scale, samples_of, with_latest_timer

COLUMNS = (
    *("key", "op", "target", "kind", "backend", "implementation", "config", "stage", "race", "role"),
    *("status", "median_us", "samples_us", "stop_reason", "binary", "solution", "batch"),
    *("checked_calls", "implausible", "timer", "autotuners"),
    *("command", "direction", "dtype", "count", "device", "threads", "environment"),
)
"""These are all the columns that a `SearchLog` and its outcome need."""

FINALIST_FACTOR = 1.15
"""A candidate gets a place in the final if its time is at most this many times the best time."""


class SearchLog:
    """A SearchLog holds the rows of one case on one kind of device, and works out times and ranks from them."""

    def __init__(self, rows: Iterable[Row]) -> None:
        """The rows must include the baseline, which is race 0."""
        self.rows = sorted(rows, key=lambda row: row["race"] or 0)
        self.baseline = self.rows[0]
        self.default = Candidate.in_row(self.baseline)
        self.next_race = (self.rows[-1]["race"] or 0) + 1
        self.set_aside: set[Candidate] = set()
        """These candidates may not win here, because they were wrong on another case."""

    def forget_failures(self, before_batch: int) -> None:
        """Removes the failed rows of earlier batches, so that the search tries those candidates again.

        The baseline stays. It is a job of its own, which the engine retries.
        """
        self.rows[1:] = [
            row for row in self.rows[1:] if row["status"] not in FAILURES or row["batch"] >= before_batch
        ]

    @cached_property
    def wrong(self) -> set[Candidate]:
        """Returns the candidates whose latest answer for this case was wrong, which may include the default.

        A vendor's search does not count. Its fault lies in the solution that it found, which no other case uses.
        """
        latest = {Candidate.in_row(row): row for row in self.rows if row["role"]}
        return {
            candidate
            for candidate, row in latest.items()
            if row["status"] == MISMATCH and not row.get("solution")
        }

    def exclude(self, candidates: set[Candidate]) -> None:
        """Stops these candidates from winning this case, even though they passed it."""
        passing = {
            candidate for candidate in self.tried.keys() & candidates if self.tried[candidate]["status"] == OK
        }
        if passing != self.set_aside:
            self.set_aside = passing
            self._forget("times", "_standings", "challenger", "confirmation")

    def rule_out_default(self, why: str) -> None:
        """Treats the default as wrong, because of what it did on another case.

        A challenger that only tied with it has not had a winner's checks, so it must be confirmed again.
        """
        if self.default_fault:
            return
        unchecked = {
            race[0]["race"]
            for race in self.races(CONFIRM)
            if len(race) > 1 and not any(row.get("checked_calls") for row in race)
        }
        self.rows = [row for row in self.rows if row["race"] not in unchecked]
        self.default_fault = self.baseline | {"status": MISMATCH, "message": why, "median_us": None}
        self._forget("times", "_standings", "challenger", "confirmation")

    def with_challenger(self, candidate: Candidate) -> "SearchLog":
        """Returns this log as it would be if the search had chosen that candidate."""
        other = copy.copy(self)
        other.challenger = candidate
        other._forget("confirmation")
        return other

    def _forget(self, *derived: str) -> None:
        for name in derived:
            vars(self).pop(name, None)

    def races(self, *stages: str) -> list[list[Row]]:
        """Returns the rows of each race of these stages, the oldest race first."""
        grouped = defaultdict(list)
        for row in self.rows:
            if row["stage"] in stages:
                grouped[row["race"]].append(row)
        return list(grouped.values())

    @cached_property
    def tried(self) -> dict[Candidate, Row]:
        """Returns each candidate's latest row. The default is left out."""
        return {Candidate.in_row(row): row for row in self.rows if row["role"] == CANDIDATE}

    @cached_property
    def default_fault(self) -> Row | None:
        """Returns the row in which the default failed or was declined, unless it has passed since."""
        default_rows = [row for row in self.rows if row["role"] in (DEFAULT, DEFAULT_COPY)]
        return next(
            (row for row in default_rows if row["race"] == default_rows[-1]["race"] and row["status"] != OK),
            None,
        )

    @property
    def race_fault(self) -> Row | None:
        """Returns the last race's row if the whole race failed or was declined, as when its inputs cannot be made."""
        last = self.rows[-1]
        return last if last["role"] is None and last["status"] != OK else None

    @cached_property
    def times(self) -> dict[Candidate, float]:
        """Returns the time in microseconds of each candidate that still passes, on one scale for all races."""
        return on_one_scale(self.races(SEARCH, FINAL), self.passes)

    @cached_property
    def binaries(self) -> dict[str, Candidate]:
        """Returns the candidate that was timed with each binary, by the binary's digest."""
        return {
            binary: Candidate.in_row(row)
            for row in self.rows
            if row["status"] == OK and (binary := row.get("binary"))
        }

    @cached_property
    def autotuners(self) -> dict[str, dict[str, list[str]]]:
        """Returns the configs of each autotuned Triton kernel that the rows report, by implementation and knob."""
        found: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for row in self.rows:
            if text := row.get("autotuners"):
                found[row["implementation"] or ""] |= json.loads(text)["configs"]
        return found

    @property
    def chosen_by_triton(self) -> dict[str, str]:
        """Returns the knobs that Triton's tuner chose for the default, if that is an autotuned kernel and passed."""
        text = None if self.default_fault else self.baseline.get("autotuners")
        return json.loads(text)["chosen"] if text else {}

    @property
    def is_interpreted(self) -> bool:
        """Returns whether Triton's interpreter ran the default. It then has no real time for a candidate to beat."""
        return self.baseline.get("timer") == INTERPRETER

    def solution_of(self, candidate: Candidate) -> str | None:
        """Returns the solution that a vendor's search found for the candidate.

        Later races run that solution again, because a new search might find another.
        """
        row = self.tried.get(candidate)
        return row.get("solution") if row else None

    def time_of(self, candidate: Candidate) -> float | None:
        """Returns a candidate's time. A duplicate gets the time of the candidate that has the same binary."""
        row = self.tried.get(candidate)
        if row and row["stop_reason"] == DUPLICATE:
            candidate = self.binaries.get(row["binary"] or "", candidate)
        return self.times.get(candidate)

    @property
    def best(self) -> Candidate | None:
        """Returns the fastest candidate so far, which may be the default."""
        return min(self.times, key=self.times.__getitem__, default=None)

    def best_of_each(self) -> dict[tuple[str, str], Candidate]:
        """Returns the fastest passing candidate of each backend and implementation. The default may be one."""
        best: dict[tuple[str, str], Candidate] = {}
        for candidate in self._standings:
            best.setdefault((candidate.backend, candidate.implementation), candidate)
        return best

    @property
    def anchor(self) -> Candidate | None:
        """Returns the entrant that runs in every search race, so that their times can be put on one scale.

        It is the default at first, and changes only when it fails or another entrant clearly beats it. The best
        candidate so far would be a poor anchor: its time is partly luck, and that error would grow with each race.
        """
        anchor = self.default
        for race in self.races(SEARCH):
            timed = {Candidate.in_row(row): samples_of(row) for row in race if row["status"] == OK}
            leader = min(filter(self.times.__contains__, timed), key=self.times.__getitem__, default=anchor)
            if anchor not in timed or (leader in timed and is_clearly_slower(timed[anchor], timed[leader])):
                anchor = leader
        return anchor if anchor in self.times else self.best

    def passes(self, candidate: Candidate) -> bool:
        """Returns whether the candidate is right and has a valid time, so that it may be ranked."""
        if candidate == self.default:
            return self.default_fault is None and not self.is_interpreted
        row = self.tried[candidate]
        is_timed = row["status"] == OK and not row.get("implausible") and row.get("timer") != INTERPRETER
        return is_timed and candidate not in self.set_aside

    def ranking(self) -> list[Candidate]:
        """Returns the passing candidates, the fastest first. The default is left out."""
        return sorted(
            (candidate for candidate in self.times if candidate != self.default), key=self.times.__getitem__
        )

    @cached_property
    def _standings(self) -> list[Candidate]:
        """Returns the passing candidates and the default, in the order in which they would be chosen.

        The best time among many is partly luck. So if the last race was a final, that race alone ranks its
        entrants, and they come first.
        """
        order = sorted(self.times, key=self.times.__getitem__)
        races = self.races(SEARCH, FINAL)
        if not races or races[-1][0]["stage"] != FINAL:
            return order
        final = log_times(races[-1])
        finalists = sorted(filter(final.__contains__, order), key=final.__getitem__)
        others = [candidate for candidate in order if candidate not in final]
        slowest_us = FINALIST_FACTOR * self.times[order[0]] if order else 0.0
        # The finalists of a slow implementation do not come before a faster candidate of another.
        close = [candidate for candidate in finalists if self.times[candidate] <= slowest_us]
        leading = [candidate for candidate in others if self.times[candidate] <= slowest_us]
        return list(dict.fromkeys([*close, *leading, *finalists, *others]))

    @cached_property
    def challenger(self) -> Candidate | None:
        """Returns the best candidate, if it seemed to beat the default."""
        ranking = [candidate for candidate in self._standings if candidate != self.default]
        last = self.races(SEARCH, FINAL, CONFIRM)[-1:]
        confirmed = [
            row for race in last for row in race if (row["stage"], row["role"]) == (CONFIRM, CANDIDATE)
        ]
        for chosen in map(Candidate.in_row, confirmed):
            # A stored choice stands, even if this release would break a near tie in another way.
            if chosen in ranking and self.times[chosen] <= FINALIST_FACTOR * self.times[ranking[0]]:
                return chosen
        if (
            ranking
            and not self.is_interpreted
            and self.times[ranking[0]] * LEAST_GAIN < self.times.get(self.default, math.inf)
        ):
            return ranking[0]
        return None

    def confirmations(self) -> list[dict[str, Row]]:
        """Returns the rows of each completed confirmation of the challenger, by role."""
        by_role = ({row["role"] or "": row for row in race} for race in self.races(CONFIRM))
        return [
            race
            for race in by_role
            if CANDIDATE in race
            and Candidate.in_row(race[CANDIDATE]) == self.challenger
            and all(row["status"] == OK for row in race.values())
            and race[CANDIDATE].get("stop_reason") not in (UNCHECKED, LEFT_OPEN)
            and (race.keys() >= {DEFAULT, DEFAULT_COPY} or self.default_fault)
        ]

    @cached_property
    def confirmation(self) -> Gain | None:
        """Returns the challenger's gain over the default, or None if they have had no confirmation."""
        races = [] if self.default_fault else self.confirmations()
        if not races:
            return None
        # Every race bounds the gain, which is a ratio. The times come from the races of one timer.
        bounds, gain = estimate_gain(races), estimate_gain(with_latest_timer(races))
        return replace(gain, low=min(gain.low, bounds.low), high=max(gain.high, bounds.high))

    def is_decided(self, processes: int) -> bool:
        """Returns whether the challenger needs no further confirmation.

        It must win in all `processes`, so the first process in which it does not win decides.
        """
        if self.default_fault:
            return bool(self.confirmations())
        return bool(
            self.confirmation and (len(self.confirmations()) >= processes or not self.confirmation.is_win)
        )
