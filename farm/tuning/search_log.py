"""What the stored rows say about the search for one case on one kind of device."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.core.status import FAILURES, MISMATCH, OK
from farm.core.trials import (
    BASELINE,
    CANDIDATE,
    CONFIRM,
    DEFAULT,
    DEFAULT_COPY,
    DUPLICATE,
    FINAL,
    INTERPRETER,
    SEARCH,
)
from farm.stats.gain import LEAST_GAIN, Gain, is_clearly_slower
from farm.tuning.race_rows import estimate_gain, log_times, samples_of, timed_rows, with_latest_timer

COLUMNS = (
    *("key", "op", "target", "kind", "backend", "implementation", "config", "stage", "race", "role"),
    *("status", "median_us", "samples_us", "stop_reason", "binary", "solution", "batch"),
    *("checked_calls", "implausible", "timer", "autotuners"),
    *("command", "direction", "dtype", "count", "device", "threads", "environment"),
)
"""All that a `SearchLog` and its outcome need."""


class SearchLog:
    def __init__(self, rows: Iterable[Row]) -> None:
        """The rows begin with a baseline."""
        self.rows = sorted(rows, key=lambda row: row["race"] or 0)
        self.baseline = self.rows[0]
        self.default = Candidate.in_row(self.baseline)
        self.next_race = (self.rows[-1]["race"] or 0) + 1
        self.set_aside: set[Candidate] = set()
        """Candidates that may not win here, since they were wrong on another case."""

    def forget_failures(self, before_batch: int) -> None:
        """The search then tries them again. The baseline is a job of its own, which the engine retries."""
        self.rows[1:] = [
            row for row in self.rows[1:] if row["status"] not in FAILURES or row["batch"] >= before_batch
        ]

    @cached_property
    def wrong(self) -> set[Candidate]:
        """Those whose latest answer for this case was wrong, the default included.

        Where a vendor's search was wrong, the fault is its solution's, which no other case has.
        """
        latest = {Candidate.in_row(row): row for row in self.rows if row["role"]}
        return {each for each, row in latest.items() if row["status"] == MISMATCH and not row.get("solution")}

    def bar(self, candidates: set[Candidate]) -> None:
        passing = {each for each in self.tried.keys() & candidates if self.tried[each]["status"] == OK}
        if passing != self.set_aside:
            self.set_aside = passing
            for derived in ("times", "challenger", "confirmation"):
                vars(self).pop(derived, None)

    def races(self, *stages: str) -> list[list[Row]]:
        grouped = defaultdict(list)
        for row in self.rows:
            if row["stage"] in stages:
                grouped[row["race"]].append(row)
        return list(grouped.values())

    @cached_property
    def tried(self) -> dict[Candidate, Row]:
        """Each candidate's latest row, without the default's."""
        return {Candidate.in_row(row): row for row in self.rows if row["role"] == CANDIDATE}

    @cached_property
    def default_fault(self) -> Row | None:
        """The row on which the default failed or was declined, unless it has passed since."""
        own = [row for row in self.rows if row["role"] in (DEFAULT, DEFAULT_COPY)]
        return next((row for row in own if row["race"] == own[-1]["race"] and row["status"] != OK), None)

    @property
    def race_fault(self) -> Row | None:
        """The row of the last race if it failed or was declined as a whole, as when its inputs cannot be made."""
        last = self.rows[-1]
        return last if last["role"] is None and last["status"] != OK else None

    @cached_property
    def times(self) -> dict[Candidate, float]:
        """Microseconds of each candidate that still passes, on one scale although the races ran at different moments.

        The oldest entrant that a race shares with earlier ones tells how fast the device was during it.
        """
        logs: dict[Candidate, float] = {}
        weights: defaultdict[Candidate, int] = defaultdict(int)
        scale = None
        for race in self.races(SEARCH, FINAL):
            measured = log_times(race)
            timer = next((row.get("timer") for row in timed_rows(race)), None)
            if not any(map(self.passes, logs)):
                scale = timer
            elif timer != scale and logs.keys().isdisjoint(measured):
                continue  # No shared entrant converts this race's times to the scale of the other timer.
            drift = next((measured[each][0] - logs[each] for each in logs if each in measured), 0.0)
            for each, (log_time, samples) in measured.items():
                weights[each] += samples
                before = logs.get(each, 0.0)
                logs[each] = before + (log_time - drift - before) * samples / weights[each]
        return {each: math.exp(log_time) for each, log_time in logs.items() if self.passes(each)}

    @cached_property
    def binaries(self) -> dict[str, Candidate]:
        """The candidate that was timed with each binary."""
        return {
            binary: Candidate.in_row(row)
            for row in self.rows
            if row["status"] == OK and (binary := row.get("binary"))
        }

    @cached_property
    def autotuners(self) -> dict[str, dict[str, list[str]]]:
        """By implementation and knob, the configs of each autotuned Triton kernel that a row has met."""
        found: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for row in self.rows:
            if text := row.get("autotuners"):
                found[row["implementation"] or ""] |= json.loads(text)["configs"]
        return found

    @property
    def chosen_by_triton(self) -> dict[str, str]:
        """For the default, if it passed and is such a kernel."""
        text = None if self.default_fault else self.baseline.get("autotuners")
        return json.loads(text)["chosen"] if text else {}

    @property
    def is_interpreted(self) -> bool:
        """Then nothing can be said to beat the default."""
        return self.baseline.get("timer") == INTERPRETER

    def solution_of(self, candidate: Candidate) -> str | None:
        """What its vendor's search found. Later races run that again, since a new search may find another."""
        row = self.tried.get(candidate)
        return row.get("solution") if row else None

    def time_of(self, candidate: Candidate) -> float | None:
        """A duplicate gets the time of the candidate with the same binary."""
        row = self.tried.get(candidate)
        if row and row["stop_reason"] == DUPLICATE:
            candidate = self.binaries.get(row["binary"] or "", candidate)
        return self.times.get(candidate)

    @property
    def best(self) -> Candidate | None:
        """The fastest so far, which may be the default."""
        return min(self.times, key=self.times.__getitem__, default=None)

    @property
    def anchor(self) -> Candidate | None:
        """Runs in every search race, to tie their times together, until one clearly beats it.

        The best so far is a poor anchor: its time is partly luck, and that error would grow with each race.
        """
        anchor = self.default
        for race in self.races(SEARCH):
            timed = {Candidate.in_row(row): samples_of(row) for row in race if row["status"] == OK}
            leader = min(filter(self.times.__contains__, timed), key=self.times.__getitem__, default=anchor)
            if anchor not in timed or (leader in timed and is_clearly_slower(timed[anchor], timed[leader])):
                anchor = leader
        return anchor if anchor in self.times else self.best

    def passes(self, candidate: Candidate) -> bool:
        if candidate == self.default:
            return self.default_fault is None and not self.is_interpreted
        row = self.tried[candidate]
        is_timed = row["status"] == OK and not row.get("implausible") and row.get("timer") != INTERPRETER
        return is_timed and candidate not in self.set_aside

    def ranking(self) -> list[Candidate]:
        """Fastest first, without the default."""
        return sorted((each for each in self.times if each != self.default), key=self.times.__getitem__)

    @cached_property
    def challenger(self) -> Candidate | None:
        """The best candidate, if it seemed to beat the default."""
        ranking = self.ranking()
        # The best of many is partly luck, so a final that came after all of them decides by itself.
        races = self.races(SEARCH, FINAL)
        if races and races[-1][0]["stage"] == FINAL:
            final = log_times(races[-1])
            ranking = sorted((each for each in ranking if each in final), key=final.__getitem__) or ranking
        if (
            ranking
            and not self.is_interpreted
            and self.times[ranking[0]] * LEAST_GAIN < self.times.get(self.default, math.inf)
        ):
            return ranking[0]
        return None

    def confirmations(self) -> list[dict[str, Row]]:
        """By role, the rows of each process in which the challenger was confirmed."""
        by_role = ({row["role"] or "": row for row in race} for race in self.races(CONFIRM))
        return [
            race
            for race in by_role
            if CANDIDATE in race
            and Candidate.in_row(race[CANDIDATE]) == self.challenger
            and all(row["status"] == OK for row in race.values())
            and (race.keys() >= {DEFAULT, DEFAULT_COPY} or self.default_fault)
        ]

    @cached_property
    def confirmation(self) -> Gain | None:
        """The challenger against the default."""
        races = [] if self.default_fault else self.confirmations()
        if not races:
            return None
        # Every race bounds the gain, which is a ratio. The times come from the races of one timer.
        bounds, gain = estimate_gain(races), estimate_gain(with_latest_timer(races))
        return replace(gain, low=min(gain.low, bounds.low), high=max(gain.high, bounds.high))

    def is_decided(self, processes: int) -> bool:
        """A win takes every process, so the first one in which the challenger does not win decides."""
        if self.default_fault:
            return bool(self.confirmations())
        return bool(
            self.confirmation and (len(self.confirmations()) >= processes or not self.confirmation.is_win)
        )


def search_logs(rows: Iterable[Row], *, retry_before_batch: int = 0) -> dict[tuple[str, str], SearchLog]:
    """By key and kind, in the order of the rows. A case whose baseline was lost has none until it is resumed."""
    grouped = defaultdict(list)
    for row in rows:
        if row["stage"] in (BASELINE, SEARCH, FINAL, CONFIRM):
            grouped[row["key"], row["kind"]].append(row)
    logs = ((case, SearchLog(each)) for case, each in grouped.items())
    found = {case: log for case, log in logs if log.baseline["stage"] == BASELINE}
    for log in found.values() if retry_before_batch else ():
        log.forget_failures(retry_before_batch)
    return found


def bar_partly_wrong(logs: Collection[SearchLog]) -> None:
    """A race condition shows on some cases and hides on others, so a wrong candidate wins no case of its op."""
    wrong: defaultdict[str, set[Candidate]] = defaultdict(set)
    for log in logs:
        wrong[log.baseline["op"]] |= log.wrong
    for log in logs:
        log.bar(wrong[log.baseline["op"]])


def finished_logs(rows: Iterable[Row], settings: Settings) -> list[SearchLog]:
    """As the search with these settings saw them."""
    logs = list(search_logs(rows).values())
    if not settings.allow_partly_wrong:
        bar_partly_wrong(logs)
    return logs
