"""How many cases a coordinator passes when its workers do no work, and in how much memory."""

import dataclasses
import gc
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Figures, environment

SIZES = (100_000, 1_000_000)
SIMULATED_SLOTS, CASE_SECONDS, CASES_PER_SLOT = 256, 0.05, 600
IDLE_TASK = """
def run(job, task, context):
    return [{"status": "ok", "median_us": 1.0, "samples_us": [1.0] * 20}]
"""


def write_list(folder: Path, cases: int) -> None:
    shapes = itertools.islice(itertools.product(range(1, 101), repeat=3), cases)
    with (folder / "list.txt").open("w") as listed:
        listed.writelines(f"conv -n {n} -c {c} -k {k} -H 14 -W 14 -F 1\n" for n, c, k in shapes)


def coordinate(cases: int, folder: Path) -> dict[str, float]:
    """A whole run as `farm.run` makes it, on real Ray and Parquet, but for the task that each job names."""
    from farm.commands import plan
    from farm.commands import run as api
    from farm.core.config import resolve
    from farm.core.jobs import Task
    from farm.engine.session import open_session
    from farm.kernels import plugins

    write_list(folder, cases)
    (folder / "idle.py").write_text(IDLE_TASK)
    settings = resolve(None, {"results": folder, "plugin": folder / "idle.py", "device": "cpu"})
    first_result: list[float] = []

    def note_first_result(progress) -> None:
        if progress.done and not first_result:
            first_result.extend((time.perf_counter(), time.process_time()))

    started = time.perf_counter()
    with api.loaded(folder / "list.txt", settings) as (workload, loaded):
        jobs = list(plan.measurements(workload.cases, settings))
        for job in jobs:
            job.task = Task(module=plugins.module_name(loaded[-1]))
        with open_session("run", workload, settings, loaded, note_first_result) as session:
            session.execute(jobs)
    assert api.outcome(session.run).counts == {"ok": cases}
    return {
        "whole": time.perf_counter() - started,
        "running": time.perf_counter() - first_result[0],
        "cpu": time.process_time() - first_result[1],
        "bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


def busy_share(folder: Path) -> float:
    """The real coordinator and store. Each slot is a thread that sleeps for its cases, and Ray is left out."""
    from farm.commands import plan
    from farm.commands import run as api
    from farm.core.config import resolve
    from farm.engine.session import open_session
    from tests.plain_cluster import PlainCluster, PlantedSlot

    spells: list[tuple[float, float]] = []

    class Sleeping(PlantedSlot):
        def run(self, batch):
            started = time.perf_counter()
            time.sleep(seconds := CASE_SECONDS * len(batch.jobs))
            spells.append((started, seconds))
            return dataclasses.replace(super().run(batch), seconds=seconds)

    def row(job, kind: str) -> dict:
        return job.row() | {"status": "ok", "median_us": 1.0, "samples_us": [1.0] * 20}

    write_list(folder, SIMULATED_SLOTS * CASES_PER_SLOT)
    settings = resolve(None, {"results": folder, "device": "cpu"})
    cluster = PlainCluster(lambda: Sleeping(row, target="cpu:x"), resources={"CPU": SIMULATED_SLOTS})
    with (
        api.loaded(folder / "list.txt", settings) as (workload, loaded),
        open_session("run", workload, settings, loaded, connect=cluster.connect) as session,
    ):
        session.execute(list(plan.measurements(workload.cases, settings)))
    span = max(map(sum, spells)) - min(spells)[0]
    return sum(seconds for _, seconds in spells) / span / SIMULATED_SLOTS


if sys.argv[1:]:
    gc.set_threshold(100_000)  # as the command line does
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print(
            json.dumps(busy_share(folder) if sys.argv[1] == "busy" else coordinate(int(sys.argv[1]), folder))
        )
else:
    small, large, busy = (
        json.loads(subprocess.check_output([sys.executable, __file__, str(size)], env=environment()))
        for size in (*SIZES, "busy")
    )
    with Figures() as figures:
        figures.at_least(
            "from first result to compacted run", SIZES[1] / large["running"], 20_000, " cases/s"
        )
        figures.note("with parsing and start-up", SIZES[1] / large["whole"], " cases/s")
        figures.note("per second of the coordinator's own CPU time", SIZES[1] / large["cpu"], " cases")
        figures.at_most(f"memory for {SIZES[1]:,} cases", large["bytes"] / 1e6, 2000, " MB")
        figures.at_most("time for ten times the cases", large["running"] / small["running"], 12, "x")
        figures.at_least(f"{SIMULATED_SLOTS} simulated slots are busy", 100 * busy, 95, "%")
