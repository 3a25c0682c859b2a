"""How many cases a coordinator passes when its workers do no work, and in how much memory.

Two real slots return a row for each job without running it. On a machine of two cores they take most of the CPU time,
which limits the first figure. A simulated slot is a thread that sleeps, and Ray is then left out.
"""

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
SIMULATED_SLOTS, CASE_SECONDS, CASES_PER_SLOT = (64, 256), 0.05, 600
IDLE_TASK = """
import sys

if measure := sys.modules.get("farm.engine.worker.tasks.measure"):  # Only a worker has imported it.
    measure.run = lambda job, task, context: [{"status": "ok", "median_us": 1.0, "samples_us": [1.0] * 20}]
"""


def write_list(folder: Path, cases: int) -> None:
    shapes = itertools.islice(itertools.product(range(1, 101), repeat=3), cases)
    with (folder / "list.txt").open("w") as listed:
        listed.writelines(f"conv -n {n} -c {c} -k {k} -H 14 -W 14 -F 1\n" for n, c, k in shapes)


def coordinate(cases: int, folder: Path) -> dict[str, float]:
    """A whole run as `farm.run` makes it, on real Ray and Parquet, except that a plugin makes measuring do nothing."""
    import farm

    write_list(folder, cases)
    (folder / "idle.py").write_text(IDLE_TASK)
    first_result: list[float] = []

    def note_first_result(progress) -> None:
        if progress.done and not first_result:
            first_result.extend((time.perf_counter(), time.process_time()))

    started = time.perf_counter()
    run = farm.run(
        folder / "list.txt",
        results=folder,
        plugin=folder / "idle.py",
        device="cpu",
        on_progress=note_first_result,
    )
    assert run.counts == {"ok": cases}
    return {
        "whole": time.perf_counter() - started,
        "running": time.perf_counter() - first_result[0],
        "cpu": time.process_time() - first_result[1],
        "bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    }


def busy_share(slots: int, folder: Path) -> float:
    """The real coordinator and store. Each slot is a thread that sleeps for its cases, and Ray is left out.

    All return one part, of a usual batch's size. Encoding their own would take the coordinator's interpreter.
    """
    from farm.commands import plan
    from farm.commands.common import load_workload
    from farm.core.config import resolve
    from farm.engine.messages import BatchReply
    from farm.engine.session import open_session
    from farm.store.runs.schema import encode_part
    from tests.plain_cluster import PlainCluster, PlantedSlot

    spells: list[tuple[float, float]] = []

    class Sleeping(PlantedSlot):
        def run(self, batch):
            started = time.perf_counter()
            time.sleep(seconds := CASE_SECONDS * len(batch.jobs))
            spells.append((started, seconds))
            return BatchReply(statuses=["ok"] * len(batch.jobs), seconds=seconds, part=part)

    write_list(folder, slots * CASES_PER_SLOT)
    settings = resolve(None, {"results": folder, "device": "cpu"})
    cluster = PlainCluster(lambda: Sleeping(None, target="cpu:x"), resources={"CPU": slots})
    with (
        load_workload(folder / "list.txt", settings) as (workload, plugins),
        open_session("run", workload, settings, plugins, connect=cluster.connect) as session,
    ):
        jobs = list(plan.measurements(workload.cases, settings))
        measured = {"status": "ok", "median_us": 1.0, "samples_us": [1.0] * 20, "batch": 0}
        part = encode_part([job.row() | measured for job in jobs[: round(1 / CASE_SECONDS)]])
        session.execute(jobs)
    span = max(map(sum, spells)) - min(spells)[0]
    return sum(seconds for _, seconds in spells) / span / slots


if sys.argv[1:]:
    gc.set_threshold(100_000)  # as the command line does
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]), Path(scratch))))
else:

    def apart(function, size: int):
        arguments = [sys.executable, __file__, function.__name__, str(size)]
        return json.loads(subprocess.check_output(arguments, env=environment()))

    small, large = (apart(coordinate, size) for size in SIZES)
    with Figures() as figures:
        figures.at_least(
            "from first result to compacted run", SIZES[1] / large["running"], 20_000, " cases/s"
        )
        figures.note("with parsing and start-up", SIZES[1] / large["whole"], " cases/s")
        figures.note("per second of the coordinator's own CPU time", SIZES[1] / large["cpu"], " cases")
        figures.at_most(f"memory for {SIZES[1]:,} cases", large["bytes"] / 1e6, 2000, " MB")
        figures.at_most("time for ten times the cases", large["running"] / small["running"], 12, "x")
        for slots in SIMULATED_SLOTS:
            figures.at_least(f"{slots} simulated slots are busy", 100 * apart(busy_share, slots), 95, "%")
