"""Drives a tuning run: measures the defaults, then hands the engine one wave of races after another."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.tasks import Race
from farm.core.trials import BASELINE, DEFAULT, SEARCH
from farm.engine.case_jobs import call_seconds, case_job, estimated_seconds, stated_config
from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.compiling import compiled_ahead
from farm.tuning.proposing import Proposer, Shape, nearest_winners
from farm.tuning.races import confirming_race, final_race, search_race
from farm.tuning.search_log import COLUMNS, SearchLog, bar_partly_wrong, search_logs
from farm.tuning.space import default_backend, families
from registry import Target

_BASELINE_SHARE = 1 / 3  # of the budget, beyond which the lightest cases wait for the searches to end
_MOST_PEERS = 128  # that may lend a case its first candidates, so that its cost does not grow with the list


@dataclass
class _CaseSearch:
    """A case on one kind of device."""

    case: Case
    position: int
    log: SearchLog
    proposer: Proposer

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.case.signature)

    @property
    def kind(self) -> str:
        return self.log.baseline["kind"]

    @property
    def urgency(self) -> float:
        """Count x time, shared out over its races, as each is likely to gain less than the one before."""
        log = self.log
        time_us = log.times[log.best] if log.best else log.baseline["median_us"] or 0.0
        return self.case.count * time_us / (1 + len(log.races(SEARCH)))


class Search:
    def __init__(
        self,
        session: Session,
        cases: Sequence[Case],
        budget: Budget,
        progress: SearchProgress,
        between: Collection[str] = (),
        *,
        is_for_model: bool = False,
    ) -> None:
        """Of the cases whose keys are `between`, only the default is measured."""
        self._between, self._is_for_model = set(between), is_for_model
        self._rows: defaultdict[str, dict[str, list[Row]]] = defaultdict(dict)
        """By key and job."""
        self._session, self._settings = session, session.settings
        self._budget, self._progress = budget, progress
        self._cases = {case.key: (case, position) for position, case in enumerate(cases)}
        self._pinned = stated_config(cases, self._settings)
        self._unmeasured = sorted(cases, key=lambda case: -case.count * call_seconds(case.signature))
        self._searches: dict[tuple[str, str], _CaseSearch] = {}
        self._generation = 0
        self._raced: set[tuple[object, ...]] = set()

    def run(self) -> None:
        self._measure_defaults()
        while self._search_once() or self._measure_defaults():
            pass
        cut_short = sum(bool(each.proposer.left) for each in self._live()) * math.isfinite(self._budget.left)
        self._session.writer.update(cut_short=cut_short)
        if (available := self._available(with_finals=False)) > 0:
            self._race_all(final_race, available, 1)
        repeats = self._settings.repeats
        for done in itertools.count():
            self._generation += 1
            waves = max(1, repeats - done)
            if not self._race_all(lambda log: confirming_race(log, repeats), self._budget.left, waves):
                break

    def run_also(self, keys: Collection[str]) -> None:
        """Searches cases that were left `between`."""
        self._between.difference_update(keys)
        self._update_searches(keys)
        self.run()

    @property
    def logs(self) -> dict[tuple[str, str], SearchLog]:
        """By key and kind."""
        return {case: each.log for case, each in self._searches.items()}

    def _measure_defaults(self) -> bool:
        """The cases that are likely to weigh most come first. Says whether any was measured."""
        available = self._available() if self._searches else math.inf
        if not self._unmeasured or available <= 0:
            return False
        allowed = self._budget.slots * _BASELINE_SHARE * min(available, self._budget.left)
        measured = {key for key, _ in self._searches}
        jobs: list[CaseJob] = []
        for case in self._unmeasured:
            allowed -= 0 if case.key in measured else estimated_seconds(case.signature)
            if allowed < 0 and jobs:
                break
            position, default = self._cases[case.key][1], Candidate(default_backend(self._settings))
            jobs.append(
                case_job(case, position, BASELINE, candidate=default, stage=BASELINE, race=0, role=DEFAULT)
            )
        del self._unmeasured[: len(jobs)]
        self._execute(jobs, len(jobs))
        return True

    def _available(self, *, with_finals: bool = True) -> float:
        """The seconds left for searching, after reserving time for finals and confirmations."""
        budget, live = self._budget, [each.log for each in self._live()]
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
        jobs: list[CaseJob] = []
        trials, room = {}, self._budget.wave_seconds(available)
        for search, race in self._search_races():
            if room <= 0 and len(jobs) >= self._budget.slots:
                break
            race = self._within(race, search.log, available)
            if not self._is_new(search, race):
                continue
            jobs.append(self._job(search, replace(race, seconds=available)))
            room -= jobs[-1].cost + self._budget.confirming_seconds(search.log)
            trials[jobs[-1].id, search.kind] = len(race.candidates)
        if not jobs:
            return False
        started = self._budget.clock()
        targets = {each.kind: each.log.baseline["target"] for each in self._searches.values()}
        with closing(compiled_ahead(self._session.pools, jobs, self._budget.slots, targets)) as groups:
            for group in groups:
                self._execute(group, sum(trials[job.id, job.kind or ""] for job in group))
        costs = [job.cost for job in jobs]
        self._budget.observe(max(*costs, sum(costs) / self._budget.slots), self._budget.clock() - started)
        return True

    def _search_races(self) -> Iterator[tuple[_CaseSearch, Race]]:
        urgent = sorted(self._live(), key=lambda each: -each.urgency)
        peers: defaultdict[object, list[tuple[Shape, Candidate]]] = defaultdict(list)
        for each in urgent:
            if each.log.challenger and len(alike := peers[each.kind, each.shape.group]) < _MOST_PEERS:
                alike.append((each.shape, each.log.challenger))

        def seeds(search: _CaseSearch) -> list[Candidate]:
            return nearest_winners(search.shape, peers[search.kind, search.shape.group])

        for search in urgent:
            if race := search_race(search.log, search.proposer.propose(partial(seeds, search))):
                yield search, race

    def _within(self, race: Race, log: SearchLog, seconds: float) -> Race:
        while len(race.candidates) > 1 and self._budget.race_seconds(race, log) > seconds:
            race = replace(race, entrants=race.entrants[:-1])
        return race

    def _race_all(self, plan: Callable[[SearchLog], Race | None], seconds: float, waves: int) -> bool:
        """Where time is short they take fewer samples, which widens intervals and may cost a win."""
        races = [
            (each, race) for each in self._live() if (race := plan(each.log)) and self._is_new(each, race)
        ]
        if races:
            entrants = sum(race.incumbents for _, race in races)
            share = self._budget.share(races[0][1].stage, entrants, seconds, waves)
            self._execute([self._job(each, replace(race, share=share)) for each, race in races], 0)
        return bool(races)

    def _is_new(self, search: _CaseSearch, race: Race) -> bool:
        """Notes the race. One that settled nothing is not run again, so a search ends whatever rows it gets."""
        entrants = tuple((each.role, each.candidate) for each in race.entrants)
        plan = search.case.key, search.kind, race.stage, entrants, len(search.log.confirmations())
        is_new = plan not in self._raced
        self._raced.add(plan)
        return is_new

    def _live(self) -> list[_CaseSearch]:
        return [each for each in self._searches.values() if not each.log.race_fault]

    def _job(self, search: _CaseSearch, race: Race) -> CaseJob:
        log = search.log
        return case_job(
            search.case,
            search.position,
            f"race-{log.next_race:04d}",
            task=race,
            cost=self._budget.race_seconds(race, log),
            generation=self._generation,
            candidate=Candidate(log.default.backend),
            stage=race.stage,
            race=log.next_race,
            kind=search.kind,
        )

    def _execute(self, jobs: Sequence[CaseJob], trials: int) -> None:
        self._progress.begin_wave(trials)
        self._session.execute(jobs)
        self._budget.slots = max(1, self._progress.slots)
        self._read_rows()
        live = self._live()
        self._progress.end_wave(
            [each.log for each in self._searches.values()],
            sum(each.proposer.left for each in live) + len(self._unmeasured),
        )

    def _read_rows(self) -> None:
        changed: defaultdict[str, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self._session.new_rows([*COLUMNS, "job"]):
            changed[row["key"]][row["job"]].append(row)
        for key, jobs in changed.items():
            self._rows[key].update(jobs)
        self._update_searches(changed)

    def _update_searches(self, keys: Collection[str]) -> None:
        settings = self._settings
        rows = (row for key in keys for each in self._rows[key].values() for row in each)
        retry_before = self._session.writer.first_batch if settings.retry_failures else 0
        for (key, kind), log in search_logs(rows, retry_before_batch=retry_before).items():
            case, position = self._cases[key]
            target = Target.parse(log.baseline["target"])
            is_between = key in self._between
            space = (
                []
                if is_between
                else families(
                    case.signature,
                    target,
                    settings,
                    self._pinned,
                    log.autotuners,
                    is_for_model=self._is_for_model,
                )
            )
            seed = zlib.crc32(f"{settings.seed} {key}".encode()) // 2
            self._searches[key, kind] = _CaseSearch(
                case, position, log, Proposer(space, log, settings.trials, seed)
            )
        if not settings.allow_partly_wrong:
            bar_partly_wrong([each.log for each in self._searches.values()])
