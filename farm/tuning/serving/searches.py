"""Keeps the state of the search at each token count of a serving engine's layers."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.serving import Config
from farm.core.settings import Settings
from farm.core.status import FAILURES
from farm.core.trials import RANGE
from farm.engine.surveying import Surveyed
from farm.inputs.workload import Case
from farm.kernels.serving import ServingImplementation
from farm.tuning.case_search import CaseSearch, CaseSearches
from farm.tuning.search_log import SearchLog
from farm.tuning.serving.evidence import Evidence
from farm.tuning.serving.layers import Layer, layers_of
from farm.tuning.serving.proposing import CountProposer
from farm.tuning.serving.starts import from_neighbours, from_shipped
from farm.tuning.space import Family
from farm.tuning.starts import EarlierResults
from registry import Target
from registry.implementations import on_request
from registry.problems.case import ProblemCase

TRIALS_PER_COUNT = 60
"""With 18 counts, their present choices and the checks at their ends, a layer then stays below 1,200 trials."""
# The interpreter ranks nothing, so more trials would only be more checks of random configs.
_INTERPRETED_TRIALS = 4


class _CountSearch(CaseSearch):
    """A _CountSearch is the search at one token count."""

    @property
    def urgency(self) -> float:
        """A server runs its small batches far more often than its large ones, so all counts take equal turns."""
        return 1 / (1 + self.races)


class LayerSearches(CaseSearches):
    """LayerSearches searches the cases of requested files in their serving engine alone, and any others as usual."""

    has_own_spaces = True

    def __init__(
        self,
        cases: Sequence[Case],
        settings: Settings,
        between: Collection[str],
        earlier: EarlierResults,
        *,
        is_for_model: bool,
        surveyed: Surveyed,
    ) -> None:
        super().__init__(cases, settings, between, earlier, is_for_model=is_for_model)
        self._surveyed, self.layers = surveyed, layers_of(surveyed.files, cases)
        self._places = {
            case.key: (layer, count) for layer in self.layers for count, case in layer.cases.items()
        }
        self.trials = settings.trials or (
            _INTERPRETED_TRIALS if surveyed.is_interpreted else TRIALS_PER_COUNT
        )
        self.limit = self.trials
        """Each count may have this many trials by the end of the present pass."""
        self._end_rows: dict[tuple[str, Candidate | None], Row] = {}
        self._families: dict[str, list[Family]] = {}
        self.evidence = [Evidence(layer, {}, {}, settings.repeats) for layer in self.layers]

    def default_job(self, case: Case) -> CaseJob:
        """Returns the job that measures the present choice."""
        job = super().default_job(case)
        if case.key not in self._places:
            return job
        layer, count = self._places[case.key]
        return replace(job, candidate=layer.candidate(layer.present(count)), kind=self._surveyed.kind)

    def space(self, case: Case, target: str, log: SearchLog | None = None) -> list[Family]:
        """Returns the one family of a layer's case. A knob that is held may have a value outside the usual space."""
        if case.key not in self._places:
            return super().space(case, target, log)
        if case.key not in self._families:
            layer, count = self._places[case.key]
            space = self._implementation(case).space_for(case.signature, Target.parse(target)) or {}
            knobs = {name: tuple(values) for name, values in space.items() if layer.has_file_for(name)}
            held = {name: (value,) for name, value in self._fixed(layer, count).items()}
            self._families[case.key] = [Family("eager", layer.engine, knobs | held, {})] if knobs else []
        return self._families[case.key]

    def add_rows(self, rows: Iterable[Row], retry_before_batch: int) -> None:
        """Also keeps the checks at the ends of entries."""
        rows = list(rows)
        for row in rows:
            is_retried = row["status"] in FAILURES and row["batch"] < retry_before_batch
            if row["stage"] == RANGE and not is_retried:
                self._end_rows[row["key"], Candidate.in_row(row) if row["role"] else None] = row
        super().add_rows(rows, retry_before_batch)

    def _implementation(self, case: Case) -> ServingImplementation:
        engine = self._places[case.key][0].engine
        (found,) = (entry for entry in on_request(case.signature.op) if entry.name == engine)
        assert isinstance(found, ServingImplementation)
        return found

    def _fixed(self, layer: Layer, count: int) -> Config:
        """Returns the knobs that --knob holds, and those of a product whose file the server already has."""
        case = layer.cases[count]
        known = self._implementation(case).adapter.knobs(
            case.signature.op, Target.parse(self._surveyed.target).kind
        )
        pinned = {
            name: value for name, value in self._pinned.items() if name in known and layer.has_file_for(name)
        }
        return pinned | layer.fixed_knobs(count)

    def _logs_of(self, layer: Layer) -> dict[int, SearchLog]:
        found = {
            count: self.by_case.get((case.key, self._surveyed.kind)) for count, case in layer.cases.items()
        }
        return {count: search.log for count, search in found.items() if search}

    def _search_of(self, case: Case, log: SearchLog, space: Sequence[Family], seed: int) -> CaseSearch:
        if case.key not in self._places or not space:
            return super()._search_of(case, log, space, seed)
        (layer, count), adapter = self._places[case.key], self._implementation(case).adapter

        fixed = self._fixed(layer, count)

        def complete(config: Config) -> Config:
            """A slot would fill in the present choice too, but the row would then name another candidate."""
            assert isinstance(case.signature, ProblemCase)
            whole = config if adapter.is_whole(case.signature, config) else layer.present(count) | config
            return {name: value for name, value in whole.items() if layer.has_file_for(name) or name in fixed}

        def starts() -> Iterator[Config]:
            shipped = [
                self._surveyed.starts.get((kernel, case.key), [])
                for kernel in ("moe", "block_fp8", "moe_down")
            ]
            return itertools.chain(
                (start.config for start in search.earlier_starts),
                from_neighbours(count, self._logs_of(layer)),
                from_shipped(shipped[0] or shipped[1], shipped[2]),
            )

        proposer = CountProposer(
            space[0],
            log,
            trials=self.trials,
            limit=lambda: self.limit,
            starts=starts,
            fixed=fixed,
            complete=complete,
            seed=seed,
        )
        search = _CountSearch(case, self.positions[case.key], log, space, proposer, self._earlier)
        return search

    def _bar_wrong(self) -> None:
        """Also bars what the layer's other cases speak against, which may be the present choice."""
        super()._bar_wrong()
        repeats = self._settings.repeats
        self.evidence = [
            Evidence(layer, self._logs_of(layer), self._end_rows, repeats) for layer in self.layers
        ]
        for evidence in self.evidence:
            for count, log in evidence.logs.items():
                log.exclude(
                    log.set_aside | {tried for tried in log.tried if evidence.why_unfit(count, tried)}
                )
                if why := evidence.why_present_is_unfit(count):
                    log.rule_out_default(f"the present choice cannot stay: {why}")
