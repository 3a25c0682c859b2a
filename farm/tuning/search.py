"""Drives a tuning run: hands the engine one wave of defaults or races after another, the costly cases first."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.tasks import Race
from farm.engine.case_jobs import case_job
from farm.engine.session import Session
from farm.inputs.workload import Case
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.case_search import CaseSearch, CaseSearches
from farm.tuning.compiling import compile_ahead
from farm.tuning.defaults import ESTIMATE_MARGIN, Defaults, as_unmeasured
from farm.tuning.earlier import read_findings
from farm.tuning.notices import Notices
from farm.tuning.outlook import heavy_cases_have_raced
from farm.tuning.races import confirming_race, final_race
from farm.tuning.search_log import COLUMNS, SearchLog
from farm.tuning.starts import EarlierResults
from farm.tuning.turns import Turns

# While any case can be searched, the defaults get at most this many seconds for each second of searching.
_DEFAULTS_PER_SEARCH_SECOND = 0.5
# After its confirmations, a search goes on if more than this share of its budget is left.
_LEAST_SHARE_FOR_ANOTHER_PASS = 0.1


class Search:
    """A Search tunes a list of cases within a budget. It stores its rows through the session."""

    def __init__(
        self,
        session: Session,
        cases: Sequence[Case],
        budget: Budget,
        progress: SearchProgress,
        between: Collection[str] = (),
        *,
        is_for_model: bool = False,
        make_searches: Callable[..., CaseSearches] = CaseSearches,
    ) -> None:
        """For the cases whose keys are in `between`, the search measures only the default.

        It starts from the findings of the database or run that the settings name.
        """
        self._session, self._settings = session, session.settings
        self._budget, self._progress = budget, progress
        findings = EarlierResults(read_findings(self._settings))
        self._searches = make_searches(cases, self._settings, between, findings, is_for_model=is_for_model)
        self._defaults = Defaults(cases)
        self._generation = 0
        self._search_seconds = 0.0
        self._raced: set[tuple[object, ...]] = set()
        self._notices = Notices(self._searches, self._defaults)

    def run(self) -> None:
        """Measures the defaults, searches, runs the finals, and confirms each challenger in fresh processes."""
        if not self._searches.by_case and self._defaults.left:
            self._measure_first_defaults()
        least_seconds = _LEAST_SHARE_FOR_ANOTHER_PASS * self._budget.left
        while True:
            waves = 0
            while self._run_wave():
                waves += 1
                self._tell_outlook()
            self._record_unfinished()
            self._confirm()
            # The time for the confirmations is reserved with care, and they often leave much of it.
            if not waves or self._available_seconds() <= least_seconds:
                break
        if source := self._settings.start_from:
            self._notices.tell_starts(source)

    def _tell_outlook(self) -> None:
        self._notices.tell_outlook()

    def _record_unfinished(self) -> None:
        left = self._defaults.left
        unfinished = sum(search.is_open for search in self._searches.all()) + len(left)
        self._session.writer.update(
            cut_short=unfinished if math.isfinite(self._budget.left) else 0,
            unmeasured=list(map(as_unmeasured, left)),
        )

    def _confirm(self) -> None:
        """Runs the finals, and then each confirmation in processes of its own."""
        if (available := self._available_seconds(with_finals=False)) > 0:
            self._race_all(final_race, available, 1)
        repeats = self._settings.repeats
        for done in itertools.count():
            self._generation += 1
            waves = max(1, repeats - done)
            if not self._race_all(lambda log: confirming_race(log, repeats), self._budget.left, waves):
                break

    def run_also(self, keys: Collection[str]) -> None:
        """Searches these cases too, although their keys were in `between`."""
        self._searches.between.difference_update(keys)
        self._searches.rebuild(keys, self._retry_before_batch)
        self._defaults.forget_candidates()
        self._reorder_defaults()
        self.run()

    @property
    def logs(self) -> dict[tuple[str, str], SearchLog]:
        """Returns the log of each search, by case key and kind of device."""
        return {case: search.log for case, search in self._searches.by_case.items()}

    def _run_wave(self) -> bool:
        """Runs one wave of defaults or of search races. Returns False if there was no time or no work left."""
        if (available := self._available_seconds()) <= 0:
            return False
        defaults, slots, turns = self._defaults, self._budget.slots, Turns(self._searches.active())
        least_urgency = turns.open[0].urgency if turns.open else 0.0
        if (
            defaults.left
            and defaults.are_cheap(available, slots)
            and heavy_cases_have_raced(self._searches.all(), defaults)
        ):
            least_urgency, is_due = 0.0, True
        else:
            has_time = defaults.seconds <= _DEFAULTS_PER_SEARCH_SECOND * self._search_seconds
            is_due = ESTIMATE_MARGIN * defaults.urgency > least_urgency and (
                has_time or math.isinf(available)
            )
            # Slots that have no case to search would stand idle.
            if defaults.urgency and len(turns.open) < slots:
                least_urgency, is_due = 0.0, True
        if not is_due and self._run_search_wave(turns, available):
            return True
        if wave := defaults.wave(available, slots, least_urgency if is_due else 0.0):
            self._measure_defaults(wave)
        return bool(wave)

    def _measure_first_defaults(self) -> None:
        """Measures the heaviest defaults, whatever the budget, and takes over those of an earlier session."""
        defaults = self._defaults
        self._notices.tell_if_no_candidates(self._settings)
        self._measure_defaults(defaults.heavy() if math.isinf(self._budget.left) else defaults.left[:1])
        known = {key for key, _ in self._searches.by_case}
        # The engine skips these jobs, unless one must be retried or there is a new kind of device.
        if stored := [case for case in defaults.left if case.key in known]:
            self._execute_defaults(stored)
        self._notices.tell_if_no_candidates(self._settings)

    def _measure_defaults(self, cases: Sequence[Case]) -> None:
        started = self._budget.clock()
        self._execute_defaults(cases)
        self._defaults.observe(cases, self._budget.slots, self._budget.clock() - started)

    def _execute_defaults(self, cases: Sequence[Case]) -> None:
        jobs = list(map(self._searches.default_job, cases))
        self._defaults.remove(cases)
        self._execute(jobs, len(jobs))
        self._reorder_defaults()

    def _reorder_defaults(self) -> None:
        searches = self._searches.all()
        targets = {search.target for search in searches}
        self._defaults.reorder(
            searches, lambda case: any(self._searches.may_have_candidates(case, target) for target in targets)
        )

    def _available_seconds(self, *, with_finals: bool = True) -> float:
        """Returns the seconds left for searching, after reserving time for finals and confirmations."""
        budget, logs = self._budget, [search.log for search in self._searches.active()]
        if math.isinf(budget.left):
            return math.inf
        unconfirmed = (log for log in logs if confirming_race(log, self._settings.repeats))
        finals = (budget.race_seconds(race, log) for log in logs if with_finals and (race := final_race(log)))
        return (
            budget.seconds_for_searching(sum(map(budget.confirming_seconds, unconfirmed)))
            - sum(finals) / budget.slots
        )

    def _run_search_wave(self, turns: Turns, available: float) -> bool:
        """Runs one wave of search races, and returns whether there was any."""
        jobs: list[CaseJob] = []
        budget, trials = self._budget, {}
        room = budget.wave_seconds(available)
        # A case that waits for a similar one gets a race only on a slot that would stand idle.
        ready = [search for search in turns.open if not turns.waits(search)]
        waiting = [search for search in turns.open if turns.waits(search)]
        # A budget is not spent on light cases while a heavier one waits, for another case or for its default.
        least_urgency = max(
            [self._defaults.urgency / ESTIMATE_MARGIN, *(search.urgency for search in waiting[:1])]
        )
        for index, search in enumerate([*ready, *waiting]):
            is_light = math.isfinite(available) and search.urgency < least_urgency
            if len(jobs) >= budget.slots and (room <= 0 or is_light or index >= len(ready)):
                break
            if not (race := turns.race(search)):
                continue
            race = budget.trimmed(race, search.log, available)
            if not self._record_if_new(search, race):
                continue
            jobs.append(self._job(search, replace(race, seconds=available)))
            room -= jobs[-1].cost + budget.confirming_seconds(search.log)
            if budget.is_blind(race):
                room = 0.0
            trials[jobs[-1].id, search.kind] = len(race.candidates)
        if not jobs:
            return False
        started = budget.clock()
        targets = {search.kind: search.target for search in turns.open}
        logs = {(search.case.key, search.kind): search.log for search in turns.open}
        with closing(
            compile_ahead(self._session.pools, self._session.native, jobs, budget.slots, targets)
        ) as groups:
            for group in groups:
                self._execute(group, sum(trials[job.id, job.kind or ""] for job in group))
        self._search_seconds += (seconds := budget.clock() - started)
        # These estimates use the build times that the wave has just taught, so that none is corrected twice.
        costs = [
            budget.race_seconds(job.task, logs[job.key, job.kind or ""])
            for job in jobs
            if isinstance(job.task, Race)
        ]
        budget.observe(max(*costs, sum(costs) / budget.slots), seconds)
        return True

    def _race_all(self, plan: Callable[[SearchLog], Race | None], seconds: float, waves: int) -> bool:
        """Runs the race that `plan` gives for each case, and returns whether there was any.

        If `waves` such waves would not fit in `seconds`, the races take fewer samples. That widens their intervals,
        and may lose a win.
        """
        races = [
            (search, race)
            for search in self._searches.active()
            if (race := plan(search.log)) and self._record_if_new(search, race)
        ]
        if races:
            entrants = sum(race.incumbents for _, race in races)
            share = self._budget.share(races[0][1].stage, entrants, seconds, waves)
            self._execute([self._job(search, replace(race, share=share)) for search, race in races], 0)
        return bool(races)

    def _record_if_new(self, search: CaseSearch, race: Race) -> bool:
        """Records a planned race, and returns False if the same one was planned before.

        A race that settled nothing is not run again, so the search ends whatever rows it gets.
        """
        entrants = tuple((entrant.role, entrant.candidate) for entrant in race.entrants)
        plan = search.case.key, search.kind, race.stage, entrants, len(search.log.confirmations())
        is_new = plan not in self._raced
        self._raced.add(plan)
        return is_new

    def _job(self, search: CaseSearch, race: Race) -> CaseJob:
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
        """Runs the jobs, which hold this many trials, and updates the searches from their rows."""
        self._progress.begin_wave(trials)
        self._session.execute(jobs)
        self._budget.slots = max(1, self._session.pools.slots_at_hand)
        rows = self._session.new_rows(list(dict.fromkeys([*COLUMNS, "job", "build_s"])))
        self._budget.builds.add_rows(rows, self._session.native.take_seconds)
        self._searches.add_rows(rows, self._retry_before_batch)
        self._progress.end_wave(
            list(self.logs.values()),
            sum(search.proposer.left for search in self._searches.active()) + len(self._defaults.left),
        )

    @property
    def _retry_before_batch(self) -> int:
        return self._session.writer.first_batch if self._settings.retry_failures else 0
