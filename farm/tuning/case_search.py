"""Keeps the state of each case's search, which follows from the run's rows alone."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.core.trials import BASELINE, DEFAULT, SEARCH
from farm.engine.case_jobs import case_job, stated_config
from farm.inputs.workload import Case
from farm.tuning.proposing import Proposer, Proposing
from farm.tuning.run_logs import exclude_partly_wrong, search_logs
from farm.tuning.search_log import SearchLog
from farm.tuning.space import Family, default_backend, families
from farm.tuning.starts import EarlierResults, Shape
from registry import Signature, Target
from registry.implementations import implementations_for


@dataclass(eq=False)
class CaseSearch:
    """A CaseSearch holds the state of the search for one case on one kind of device."""

    case: Case
    position: int
    log: SearchLog
    space: Sequence[Family]
    proposer: Proposing
    earlier: EarlierResults

    @cached_property
    def shape(self) -> Shape:
        """Returns the features by which this case is compared with others."""
        return Shape(self.case.signature)

    @cached_property
    def earlier_starts(self) -> list[Candidate]:
        """Returns the starts that an earlier database or run gives this case."""
        starts = self.earlier.starts(self.case.key, self.shape, self.target, self.space) if self.space else []
        return [start for start in starts if start != self.log.default]

    @property
    def kind(self) -> str:
        """Returns the kind of device."""
        return self.log.baseline["kind"]

    @property
    def target(self) -> str:
        """Returns the device's target."""
        return self.log.baseline["target"]

    @cached_property
    def races(self) -> int:
        """Returns the number of search races so far."""
        return len(self.log.races(SEARCH))

    @property
    def is_open(self) -> bool:
        """Returns whether the case has trials to come."""
        return not self.log.race_fault and bool(self.proposer.left)

    @property
    def urgency(self) -> float:
        """Returns the case's priority, which is its count times its time.

        That is divided by the number of its next race, because each race is likely to gain less than the one
        before.
        """
        log = self.log
        time_us = log.times[log.best] if log.best else log.baseline["median_us"] or 0.0
        return self.case.count * time_us / (1 + self.races)


def offers_candidates(space: Sequence[Family], signature: Signature) -> bool:
    """Returns whether a space may hold more than the default.

    A user's implementation may, even without knobs: its first call can show an autotuned Triton kernel.
    """
    known = implementations_for(signature)
    plain = {implementation.name for implementation in known if implementation.is_built_in}
    plain -= {implementation.name for implementation in known if implementation.drop_in}
    return len(space) > 1 or any(family.size > 1 or family.implementation not in plain for family in space)


class CaseSearches:
    """CaseSearches holds a search for each case and kind of device whose default has been measured."""

    has_own_spaces = False
    """This is true if some cases have candidates that the registry does not list."""

    def __init__(
        self,
        cases: Sequence[Case],
        settings: Settings,
        between: Collection[str],
        earlier: EarlierResults,
        *,
        is_for_model: bool,
    ) -> None:
        self.between = set(between)
        """The cases that have these keys get no candidates."""
        self.positions = {case.key: position for position, case in enumerate(cases)}
        self.by_case: dict[tuple[str, str], CaseSearch] = {}
        """These are the searches, by case key and kind of device."""
        self._cases, self._settings = cases, settings
        self._earlier, self._is_for_model = earlier, is_for_model
        self._pinned = stated_config(cases, settings)
        self._rows: defaultdict[str, dict[str, list[Row]]] = defaultdict(dict)
        """These are the rows so far, by case key and then by job."""

    def all(self) -> list[CaseSearch]:
        """Returns every search."""
        return list(self.by_case.values())

    def active(self) -> list[CaseSearch]:
        """Returns the searches whose last race did not fail as a whole."""
        return [search for search in self.by_case.values() if not search.log.race_fault]

    def default_job(self, case: Case) -> CaseJob:
        """Returns the job that measures the candidate to beat."""
        default, position = Candidate(default_backend(self._settings)), self.positions[case.key]
        return case_job(case, position, BASELINE, candidate=default, stage=BASELINE, race=0, role=DEFAULT)

    def space(self, case: Case, target: str, log: SearchLog | None = None) -> list[Family]:
        """Returns the families of a case. Those of autotuned Triton kernels get their knobs from its `log`."""
        if case.key in self.between:
            return []
        return families(
            case.signature,
            Target.parse(target),
            self._settings,
            self._pinned,
            log.autotuners if log else None,
            is_for_model=self._is_for_model,
        )

    def may_have_candidates(self, case: Case, target: str) -> bool:
        """Returns whether a case that is not yet measured may have a candidate on this target."""
        return offers_candidates(self.space(case, target), case.signature)

    def add_rows(self, rows: Iterable[Row], retry_before_batch: int) -> None:
        """Updates the searches from new rows. The rows of a job that ran again replace its earlier ones."""
        changed: defaultdict[str, defaultdict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            changed[row["key"]][row["job"]].append(row)
        for key, jobs in changed.items():
            self._rows[key].update(jobs)
        self.rebuild(changed, retry_before_batch)

    def rebuild(self, keys: Collection[str], retry_before_batch: int) -> None:
        """Rebuilds the log and the proposer of each of these cases from its rows."""
        settings = self._settings
        rows = (row for key in keys for job_rows in self._rows[key].values() for row in job_rows)
        for (key, kind), log in search_logs(rows, retry_before_batch=retry_before_batch).items():
            case = self._cases[self.positions[key]]
            space = self.space(case, log.baseline["target"], log)
            seed = zlib.crc32(f"{settings.seed} {key}".encode()) // 2
            self.by_case[key, kind] = self._search_of(case, log, space, seed)
        self._bar_wrong()

    def _search_of(self, case: Case, log: SearchLog, space: Sequence[Family], seed: int) -> CaseSearch:
        proposer = Proposer(space, log, self._settings.trials, seed)
        return CaseSearch(case, self.positions[case.key], log, space, proposer, self._earlier)

    def _bar_wrong(self) -> None:
        if not self._settings.allow_partly_wrong:
            exclude_partly_wrong([search.log for search in self.by_case.values()])
