"""Drives a tuning run: measures the defaults, then hands the engine one wave of races after another."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow.compute as pc

from farm.coordinator.session import Session
from farm.jobs import Job
from farm.knobs import config_from_words
from farm.plan import call_seconds, case_job, estimated_seconds
from farm.tune.budget import Budget
from farm.tune.compiling import compiled_ahead
from farm.tune.history import COLUMNS, History, histories
from farm.tune.planning import Race, confirming_race, final_race, search_race
from farm.tune.progress import SearchProgress
from farm.tune.proposing import Proposer
from farm.tune.similar import Shape, nearest_winners
from farm.tune.space import default_backend, families
from farm.tune.trials import BASELINE, DEFAULT, SEARCH, Candidate
from farm.workloads import Case
from registry import Target

_RACE_TASK = "farm.worker.tasks.race"
_BASELINE_SHARE = 1 / 3  # of the budget, beyond which the lightest cases wait for the searches to end


@dataclass
class _Subject:
    """A case on one kind of device."""

    case: Case
    position: int
    history: History
    proposer: Proposer

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.case.signature)

    @property
    def kind(self) -> str:
        return self.history.baseline["kind"]

    @property
    def urgency(self) -> float:
        """Count x time, shared out over its races, as each is likely to gain less than the one before."""
        history = self.history
        time_us = history.times[history.best] if history.best else history.baseline["median_us"] or 0.0
        return self.case.count * time_us / (1 + len(history.races(SEARCH)))


class Search:
    def __init__(
        self, session: Session, cases: Sequence[Case], budget: Budget, progress: SearchProgress
    ) -> None:
        self._session, self._settings = session, session.settings
        self._budget, self._progress = budget, progress
        self._cases = {case.key: (case, position) for position, case in enumerate(cases)}
        self._pinned = config_from_words(
            self._settings.knob, (case.signature for case in cases), self._settings.backend
        )
        self._unmeasured = sorted(cases, key=lambda case: -case.count * call_seconds(case.signature))
        self._subjects: dict[tuple[str, str], _Subject] = {}
        self._generation = 0

    def run(self) -> None:
        self._measure_defaults()
        while self._search_once() or self._measure_defaults():
            pass
        cut_short = sum(bool(each.proposer.left) for each in self._live()) * math.isfinite(self._budget.left)
        self._session.writer.update(cut_short=cut_short)
        if (available := self._available(with_finals=False)) > 0:
            self._race_all(final_race, available, 1)
        repeats = self._settings.repeats
        while True:
            self._generation += 1
            waves = max(1, 1 + repeats - self._generation)
            if not self._race_all(
                lambda history: confirming_race(history, repeats), self._budget.left, waves
            ):
                break
        self._progress.finish()

    def _measure_defaults(self) -> bool:
        """The cases that are likely to weigh most come first. Says whether any was measured."""
        available = self._available() if self._subjects else math.inf
        if not self._unmeasured or available <= 0:
            return False
        allowed = self._budget.slots * _BASELINE_SHARE * min(available, self._budget.left)
        measured = {key for key, _ in self._subjects}
        jobs: list[Job] = []
        for case in self._unmeasured:
            allowed -= 0 if case.key in measured else estimated_seconds(case.signature)
            if allowed < 0 and jobs:
                break
            columns = {"stage": BASELINE, "race": 0, "role": DEFAULT}
            position = self._cases[case.key][1]
            jobs.append(
                case_job(case, position, BASELINE, backend=default_backend(self._settings), columns=columns)
            )
        del self._unmeasured[: len(jobs)]
        self._execute(jobs, len(jobs))
        return True

    def _available(self, *, with_finals: bool = True) -> float:
        """The seconds that are not yet spoken for by the races that must follow a search."""
        budget, live = self._budget, [each.history for each in self._live()]
        if math.isinf(budget.left):
            return math.inf
        unsettled = (each for each in live if confirming_race(each, self._settings.repeats))
        finals = (
            budget.race_seconds(race, each) for each in live if with_finals and (race := final_race(each))
        )
        return (
            budget.for_searching(sum(map(budget.confirming_seconds, unsettled))) - sum(finals) / budget.slots
        )

    def _search_once(self) -> bool:
        available = self._available()
        if available <= 0:
            return False
        jobs: list[Job] = []
        trials, room = {}, self._budget.wave_seconds(available)
        for subject, race in self._search_races():
            if room <= 0 and len(jobs) >= self._budget.slots:
                break
            race = self._within(race, subject.history, available)
            jobs.append(self._job(subject, race, seconds=available))
            room -= jobs[-1].cost + self._budget.confirming_seconds(subject.history)
            trials[jobs[-1].id, subject.kind] = len(race.newcomers)
        if not jobs:
            return False
        started = self._budget.clock()
        targets = {each.kind: each.history.baseline["target"] for each in self._subjects.values()}
        with closing(compiled_ahead(self._session.pools, jobs, self._budget.slots, targets)) as groups:
            for group in groups:
                self._execute(group, sum(trials[job.id, job.kind or ""] for job in group))
        costs = [job.cost for job in jobs]
        self._budget.observe(max(*costs, sum(costs) / self._budget.slots), self._budget.clock() - started)
        return True

    def _search_races(self) -> Iterator[tuple[_Subject, Race]]:
        for subject in sorted(self._live(), key=lambda each: -each.urgency):
            newcomers = subject.proposer.propose(lambda: self._seeds(subject))  # noqa: B023 (called at once)
            if race := search_race(subject.history, newcomers):
                yield subject, race

    def _seeds(self, subject: _Subject) -> list[Candidate]:
        peers = (each for each in self._subjects.values() if each.kind == subject.kind)
        winners = ((each.shape, each.history.challenger) for each in peers if each.history.challenger)
        return nearest_winners(subject.shape, winners)

    def _within(self, race: Race, history: History, seconds: float) -> Race:
        while len(race.newcomers) > 1 and self._budget.race_seconds(race, history) > seconds:
            race = replace(race, newcomers=race.newcomers[:-1])
        return race

    def _race_all(self, plan: Callable[[History], Race | None], seconds: float, waves: int) -> bool:
        """Where time is short they take fewer samples, which widens intervals and may cost a win."""
        races = [(each, race) for each in self._live() if (race := plan(each.history))]
        if races:
            entrants = sum(len(race.entries) for _, race in races)
            share = self._budget.share(races[0][1].stage, entrants, seconds, waves)
            self._execute([self._job(each, race, share=share) for each, race in races], 0)
        return bool(races)

    def _live(self) -> list[_Subject]:
        return [each for each in self._subjects.values() if not each.history.race_fault]

    def _job(self, subject: _Subject, race: Race, **limits: float) -> Job:
        history = subject.history
        allowance = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
        return case_job(
            subject.case,
            subject.position,
            f"race-{history.next_race:04d}",
            task=_RACE_TASK,
            cost=self._budget.race_seconds(race, history),
            generation=self._generation,
            backend=history.default.backend,
            payload=race.payload(history) | allowance | {"default_us": history.baseline["median_us"]},
            columns={"stage": race.stage, "race": history.next_race},
            kind=subject.kind,
        )

    def _execute(self, jobs: Sequence[Job], trials: int) -> None:
        self._progress.begin_wave(trials)
        self._session.execute(jobs)
        self._budget.slots = max(1, self._progress.slots)
        self._read_rows({job.key for job in jobs})
        live = self._live()
        self._progress.end_wave(
            [each.history for each in self._subjects.values()],
            sum(each.proposer.left for each in live) + len(self._unmeasured),
        )

    def _read_rows(self, keys: set[str]) -> None:
        settings, rows = self._settings, self._session.run.rows(COLUMNS)
        if self._subjects:
            rows = rows.filter(pc.field("key").isin(keys))
        retry_before = self._session.writer.first_batch if settings.retry_failures else 0
        for (key, kind), history in histories(rows.to_pylist(), retry_before_batch=retry_before).items():
            case, position = self._cases[key]
            target = Target(*history.baseline["target"].split(":", 1))
            space = families(case.signature, target, settings, self._pinned)
            seed = zlib.crc32(f"{settings.seed} {key}".encode()) // 2
            self._subjects[key, kind] = _Subject(
                case, position, history, Proposer(space, history, settings.trials, seed)
            )
