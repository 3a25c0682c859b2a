"""Runs the search for a serving engine's files, checks its choices at their ends, and records them."""

import functools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob
from farm.core.serving import SERVING_ENGINES, RequestedFile
from farm.core.tasks import Entrant, Race
from farm.core.trials import CANDIDATE, DEFAULT, RANGE
from farm.engine.case_jobs import case_job
from farm.engine.session import Session
from farm.engine.surveying import Surveyed, survey
from farm.inputs.workload import Workload
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.search import Search
from farm.tuning.serving.evidence import Evidence
from farm.tuning.serving.searches import LayerSearches
from farm.tuning.serving.starts import SHIPPED_STARTS

# The winners among the first trials are confirmed and checked, so that an interrupted run has some to export.
_FIRST_PASS_TRIALS = SHIPPED_STARTS + 2
_LEAST_SECONDS_FOR_FIRST_PASS = 600.0
_SHARE_FOR_ENDS = 0.1
_MOST_RUNNERS_UP = 3


def search_files(session: Session, workload: Workload, budget: Budget, progress: SearchProgress) -> None:
    """Searches every case of a workload that has requested files."""
    surveyed = survey(session.pools, workload, SHIPPED_STARTS)
    earlier = {file.name: file for file in session.writer.manifest.config_files}
    surveyed = replace(surveyed, files=[_continued(file, earlier.get(file.name)) for file in surveyed.files])
    session.writer.update(config_files=surveyed.files)
    _FileSearch(session, workload, budget, progress, surveyed).run_passes()
    progress.finish()


def _continued(file: RequestedFile, earlier: RequestedFile | None) -> RequestedFile:
    """A resumed run keeps the choices that it has timed, although its own export may have been installed since."""
    if not earlier or not earlier.installation or not file.installation:
        return file
    if (was := earlier.installation.version) != file.installation.version:
        raise FarmError(
            f"cannot resume: {SERVING_ENGINES[file.engine]} was {was} and is now {file.installation.version}"
        )
    present = {count: earlier.present.get(count, config) for count, config in file.present.items()}
    # With other counts, the entries have other ends.
    checked = earlier.checked if earlier.keys == file.keys else {}
    return replace(file, present=present, checked=checked, wrong_present=earlier.wrong_present)


class _FileSearch(Search):
    """A _FileSearch brings the manifest up to date after every wave, so the run can be exported at any time."""

    _searches: LayerSearches

    def __init__(
        self,
        session: Session,
        workload: Workload,
        budget: Budget,
        progress: SearchProgress,
        surveyed: Surveyed,
    ) -> None:
        make = functools.partial(LayerSearches, surveyed=surveyed)
        super().__init__(session, workload.cases, budget, progress, make_searches=make)
        self._surveyed = surveyed
        self._asked: set[str] = set()

    def run_passes(self) -> None:
        """Searches in one or two passes. Each ends with confirmed winners that were right at their ends."""
        trials = self._searches.trials
        has_two = trials >= 2 * _FIRST_PASS_TRIALS and self._budget.left >= _LEAST_SECONDS_FOR_FIRST_PASS
        for limit in (_FIRST_PASS_TRIALS, trials) if has_two else (trials,):
            self._searches.limit = limit
            with self._budget.holding_back(_SHARE_FOR_ENDS):
                self.run()
            if not self._surveyed.is_interpreted:
                self._settle(with_present=limit == trials)
            if limit < trials:
                files = self._session.writer.manifest.config_files
                won = len({file.keys[count] for file in files for count in file.checked})
                log.info("%s so far, which Ctrl-C keeps for an export", counted(won, "confirmed winner"))

    def _tell_outlook(self) -> None:
        """Prints nothing, since the outlook adds up all cases, but a server runs only one token count at a time."""

    def _settle(self, *, with_present: bool) -> None:
        """Checks each count's choice at its ends. If one fails there, the next best is confirmed and checked."""
        for runners_up in range(_MOST_RUNNERS_UP + 1):
            if not self._check_ends(with_present=with_present):
                return
            lacks_entry = any(
                file.wrong_present.keys() - file.checked.keys()
                for file in self._session.writer.manifest.config_files
            )
            if runners_up < _MOST_RUNNERS_UP and (self._budget.left > 0 or lacks_entry):
                self._confirm()
        self._check_ends(with_present=with_present)

    def _check_ends(self, *, with_present: bool) -> bool:
        """Returns whether there was anything to check.

        A winner is checked even after the budget has ended, because the search would otherwise be in vain.
        """
        with_present = with_present and self._budget.left > 0
        jobs = [
            job
            for evidence in self._searches.evidence
            for job in self._end_jobs(evidence, with_present=with_present)
            if job.id not in self._asked
        ]
        if jobs:
            self._asked.update(job.id for job in jobs)
            self._execute(jobs, 0)
        return bool(jobs)

    def _end_jobs(self, evidence: Evidence, *, with_present: bool) -> Iterator[CaseJob]:
        for count, own in evidence.logs.items():
            winner = next(evidence.winners(count), None)
            if not winner and (own.default_fault or not with_present):
                continue
            entrant = Entrant(CANDIDATE, winner) if winner else Entrant(DEFAULT, own.default)
            for tokens in evidence.unchecked_ends(count, entrant.candidate):
                yield case_job(
                    evidence.layer.ends(count)[tokens],
                    -1,
                    f"end-{zlib.crc32(repr(entrant.candidate).encode()):08x}",
                    # Only the answers matter, so the race has the fewest rounds.
                    task=Race(stage=RANGE, entrants=(entrant,), incumbents=1, share=0.0),
                    generation=self._generation,
                    candidate=Candidate(entrant.candidate.backend),
                    stage=RANGE,
                    kind=self._surveyed.kind,
                )

    def _execute(self, jobs: Sequence[CaseJob], trials: int) -> None:
        super()._execute(jobs, trials)
        files: dict[str, RequestedFile] = {}
        dropped = {}
        for evidence in self._searches.evidence:
            layer = evidence.layer
            winners = {count: evidence.checked_winner(count) for count in evidence.logs}
            checked = {count: winner.config for count, winner in winners.items() if winner}
            wrong = {count: why for count in layer.cases if (why := evidence.why_present_is_unfit(count))}
            files |= {file.name: replace(file, checked=checked, wrong_present=wrong) for file in layer.files}
            for count in evidence.logs.keys() - checked.keys():
                if why := evidence.why_no_winner(count):
                    dropped[layer.cases[count].key] = why
        record = {
            "config_files": [files[file.name] for file in self._surveyed.files],
            "dropped": {self._surveyed.kind: dropped} if dropped else {},
        }
        if any(getattr(self._session.writer.manifest, name) != value for name, value in record.items()):
            self._session.writer.update(**record)
