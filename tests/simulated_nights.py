"""A machine with planted times, which stands in for the slots so that a night takes a fraction of a second."""

import math
import random

import farm
from farm.commands.ci_files import write_ci_files
from farm.commands.common import summarise_run
from farm.commands.gate import Night
from farm.commands.night import refuse_if_over, run_night
from farm.core.config import resolve
from farm.engine.pairs import Pair
from farm.store.location import open_location
from tests import synthetic_runs
from tests.plain_cluster import PlainCluster, PlantedSlot
from tests.synthetic_runs import KIND, TARGET

CONTROL_US = 40.0


def gemms(count, first=1):
    return [f"MIOpenDriver gemm -m {m} -n 8 -k 8" for m in range(first, first + count)]


class Machine:
    """Cases are known by their line in `lines`, counted from 0. Change any attribute between nights."""

    def __init__(self, folder, lines, *, noise=0.01, seed=0):
        self.folder, self.results, self.file = folder, folder / "results", folder / "list.txt"
        self.lines, self.noise = list(lines), noise
        self.factors = {}
        """By case: its time's factor, or a function of the repeat that gives it. Text is a status instead."""
        self.columns, self.base_columns = {}, {}
        """By case: more columns of its rows, or a function of the repeat. The second is for a pair's base side."""
        self.slowness = self.control_factor = 1.0
        self.kinds, self.software = [KIND], {"numpy": "2.0", "torch": "2.0"}
        self.message = "planted failure\nwith details"
        self.jobs = []
        self.nights = 0
        self._random = random.Random(seed)

    def night(self, *, outputs=False, **settings):
        """Without `outputs`, the files for people are not written, which takes most of the time."""
        self.file.write_text("".join(f"{line}\n" for line in self.lines))
        self.jobs.clear()
        self.nights += 1
        settings = {"results": self.results, "name": f"night-{self.nights}"} | settings
        folders = [open_location(settings.pop("output"))] if "output" in settings else []
        cluster = self.cluster(settings.get("threads", 1))
        resolved = resolve(settings.pop("config", None), settings)
        refuse_if_over(resolved)
        run, comparison = run_night(self.file, resolved, connect=cluster.connect)
        if outputs:
            write_ci_files(run, comparison, folders)
        return Night(summarise_run(run), comparison)

    def ab(self, monkeypatch, **settings):
        """Runs `farm.ab` on this machine."""
        self.file.write_text("".join(f"{line}\n" for line in self.lines))
        monkeypatch.setattr("farm.engine.pool_set.on_ray", self.cluster().connect)
        return farm.ab(self.file, results=self.results, **settings)

    def cluster(self, threads=1):
        return PlainCluster(
            lambda: PlantedSlot(self.rows, target=TARGET, **self.software), self.kinds, {"CPU": threads}
        )

    def rows(self, job, kind):
        def planted(by_case):
            columns = by_case.get(job.line - 1, {})
            return columns(job.repeat) if callable(columns) else columns

        new = self.row(job, kind) | planted(self.columns)
        if not isinstance(job.task, Pair):
            return new
        base = (
            new
            | {"stage": "base", "role": "base", "median_us": self.time_us(job)}
            | planted(self.base_columns)
        )
        return [base, new | {"pair_ratio": new["median_us"] / base["median_us"], "pair_error": self.noise}]

    def time_us(self, job):
        return 1000.0

    def row(self, job, kind):
        self.jobs.append(job)
        case, backend = job.line - 1, job.candidate.backend
        factor = self.factors.get((case, kind), self.factors.get((case, backend), self.factors.get(case, 1)))
        factor = factor(job.repeat) if callable(factor) else factor
        known = job.row() | {"kind": kind, "implementation": job.candidate.implementation or "torch"}
        if isinstance(factor, str):
            return synthetic_runs.row(**known, status=factor, message=self.message)
        time_us = self.time_us(job) * factor * self.slowness * math.exp(self._random.gauss(0, self.noise))
        control_us = CONTROL_US * self.slowness * self.control_factor
        return synthetic_runs.row(**known, time_us=time_us, control_us=control_us)


def verdicts(night, *, besides=("same", "undecided")):
    """By case."""
    return {case.line - 1: case.verdict for case in night.comparison.cases if case.verdict not in besides}


def verdict_of(night, case):
    (found,) = (each for each in night.comparison.cases if each.line - 1 == case)
    return found
