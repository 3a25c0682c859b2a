"""The real search and the real races, on a device whose times come from a formula and whose clock is a number."""

import json
import random
from statistics import median
from types import SimpleNamespace

import pyarrow as pa

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.core.tasks import group_of
from farm.core.trials import BASELINE, DEFAULT
from farm.engine.native_ahead import NativeAhead
from farm.inputs.workload import Case
from farm.stats.race_rule import RaceRule
from farm.stats.rounds import run_rounds
from farm.stats.samples import Sample, times_of
from farm.store.runs.schema import SCHEMA
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.outcomes import outcome_of
from farm.tuning.run_logs import finished_logs
from farm.tuning.search import Search
from registry import Target, implementation, parse_command
from registry.implementations import implementations, temporary_registrations

_BUILD_SECONDS = 0.05
_PROCESS_SECONDS = 2.0


class Interrupted(Exception):
    pass


def gemm_case(m, count=1):
    (signature,) = parse_command(f"gemm -m {m} -n 64 -k 64")
    return Case.of(signature, count, "list.txt", 1)


class Simulation:
    """A Simulation stands in for a session.

    `microseconds(m, **config)` gives a candidate's true time, or None if it fails.
    """

    target = "cpu:x"

    def __init__(self, space, microseconds, *, where=None, noise=0.01, luck=0.0, seed=0):
        self._where = where
        self._space, self._microseconds, self._noise, self._luck = space, microseconds, noise, luck
        self._random, self._generation = random.Random(seed), None
        self.rows, self.now, self.manifest = [], 0.0, {}
        self.writer = SimpleNamespace(update=self.manifest.update, first_batch=0)
        self.pools = SimpleNamespace(slots_at_hand=1, plugins=[])
        self.native = NativeAhead(self.pools)

    def tune(self, cases, *, interrupt_after=None, between=(), later=(), **settings):
        """Tunes the cases, and returns the outcomes by M. A second call resumes the first."""
        self.settings = Settings(**{"repeats": 2, "implementation": "model"} | settings)
        self._jobs_left, self._generation = interrupt_after, None
        self.writer.first_batch, self._read = len(self.rows), 0
        budget = Budget(self.settings, lambda: self.now)
        with temporary_registrations():
            implementation("gemm", name="model", space=self._space, where=self._where)(lambda *_, **__: None)
            search = Search(self, cases, budget, SearchProgress(None, budget), between)
            search.run()
            if later:
                search.run_also(later)
        found = [outcome_of(log, self.settings.repeats) for log in finished_logs(self.rows, self.settings)]
        return {int(outcome.command.split()[3]): outcome for outcome in found}

    def new_rows(self, columns):
        new, self._read = self.rows[self._read :], len(self.rows)
        return pa.Table.from_pylist(new, pa.schema(map(SCHEMA.field, columns))).to_pylist()

    def execute(self, jobs):
        done = {row["job"] for row in self.rows}
        for job in jobs:
            if job.id in done:
                continue
            done.add(job.id)
            if self._jobs_left == 0:
                raise Interrupted
            self._jobs_left = self._jobs_left and self._jobs_left - 1
            self.now += _PROCESS_SECONDS * (job.generation != self._generation)
            self._generation = job.generation
            known = job.row() | {
                "target": self.target,
                "device": "X",
                "kind": "X",
                "threads": 1,
                "environment": "",
            }
            known |= {
                "batch": len(self.rows),
                "process": job.generation,
                "stop_reason": None,
                "median_us": None,
            }
            self.rows += [known | row for row in self._race(job)]

    def _sampler(self, config, time_us):
        """Returns a function that draws one sample of a config."""
        return lambda: time_us * self._random.lognormvariate(0, self._noise)

    def _race(self, job):
        if job.stage == BASELINE:
            (signature,), target = parse_command(job.command), Target.parse(self.target)
            (model,) = (each for each in implementations("gemm") if each.name == "model")
            config = json.dumps(model.config_for(signature, target), sort_keys=True)
            entrants, stage = [{"role": DEFAULT, "implementation": "model", "config": config}], "search"
        else:
            entrants = [
                {"role": entrant.role, **entrant.candidate.columns()} for entrant in job.task.entrants
            ]
            stage = job.stage
        configs = [json.loads(entrant["config"]) for entrant in entrants]
        true = [self._microseconds(int(job.command.split()[3]), **config) for config in configs]
        lucky = [time_us and time_us * self._random.lognormvariate(0, self._luck) for time_us in true]
        samplers = list(map(self._sampler, configs, lucky))
        self.now += _BUILD_SECONDS * len(entrants)

        def take_turn(index):
            self.now += 2 * lucky[index] / 1e6
            return Sample(us=samplers[index]())

        share = getattr(job.task, "share", 1.0)
        running = [index for index, time_us in enumerate(true) if time_us]
        groups = {index: group_of(Candidate.in_row(job.row() | row)) for index, row in enumerate(entrants)}
        rule = RaceRule.of(stage, self.settings, share, groups)
        sample_sets = run_rounds(
            running, take_turn, rule, random.Random(self._random.random()), lambda: self.now
        )
        for index, entrant in enumerate(entrants):
            row = entrant | {"status": "error", "stop_reason": None}
            if sample_set := sample_sets.get(index):
                samples = times_of(sample_set.samples)
                row |= {"status": "ok", "samples_us": samples, "median_us": median(samples)}
                row["stop_reason"] = sample_set.stop_reason
            yield row
